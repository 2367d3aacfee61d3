# shellcheck shell=bash
export RIG_BASHRC=read

# If not running interactively, don't do anything
case $- in
  *i*) ;;
  *) return ;;
esac

export RIG_BASHRC=interactive
