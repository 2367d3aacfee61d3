# shellcheck shell=bash disable=SC1090
# Unpacks the archive on stdin into the folder from which the checkout step reads an upload.
. ~/.gpuladder/session.sh || exit
folder=$GPULADDER_WORKSPACE/.gpuladder/upload
rm -rf "$folder" && mkdir "$folder" && tar -xmo -C "$folder"
