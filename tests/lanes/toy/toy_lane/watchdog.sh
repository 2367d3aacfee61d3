# shellcheck shell=bash
: "${record:?}"
end() {
  if [[ $1 == terminate ]]; then rm "$record"; else sed -i 's/"running"/"stopped"/' "$record"; fi
  exit
}
