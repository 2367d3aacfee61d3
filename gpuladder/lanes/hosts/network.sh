# shellcheck shell=bash disable=SC2154,SC2016
# Questions for ask.sh, which prove that servers reach each other: each listens for a moment, and calls the others.
LISTEN_SECONDS=120

# Each prints its port, and then answers every call to the address $1 with the word $2.
PYTHON_LISTENER='
import socket, sys
server = socket.socket()
server.bind((sys.argv[1], 0))
server.listen(128)
print(server.getsockname()[1], flush=True)
while True:
    try:
        with server.accept()[0] as caller:
            caller.sendall(sys.argv[2].encode() + b"\n")
    except OSError:
        pass
'
PERL_LISTENER='
$server = IO::Socket::INET->new(LocalAddr => $ARGV[0], Listen => 128) or exit 1;
$| = 1; $SIG{PIPE} = "IGNORE";
print $server->sockport, "\n";
while (1) { $caller = $server->accept or next; print $caller "$ARGV[1]\n"; close $caller }
'

# The private addresses of this server, that of its fastest interface first. Those of its containers' bridges are left out.
private_addresses() {
  local interface address speed
  PATH=$PATH:/usr/sbin:/sbin ip -o -4 address show up scope global 2>/dev/null | while read -r _ interface _ address _; do
    [[ ! $interface =~ ^(docker|br-|virbr|veth|cni|podman|lxcbr|lxdbr) ]] || continue
    [[ $address =~ ^(10|127|192\.168|172\.(1[6-9]|2[0-9]|3[01])|100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))\. ]] || continue
    read -r speed 2>/dev/null <"/sys/class/net/$interface/speed" || speed=0
    echo "$speed ${address%/*}"
  done | sort -srnk 1,1 | cut -d ' ' -f 2
}

listen() {
  local listener address port
  if python3 -I -c 'import socket' 2>/dev/null; then
    listener=(python3 -I -c "$PYTHON_LISTENER")
  elif perl -MIO::Socket::INET -e 1 2>/dev/null; then
    listener=(perl -MIO::Socket::INET -e "$PERL_LISTENER")
  else
    echo 'refused it has neither python3 nor perl to test the network with' && return
  fi
  for address in ${given:-$(private_addresses)}; do
    if read -rt 20 port < <(exec timeout "$LISTEN_SECONDS" "${listener[@]}" "$address" "$word" </dev/null 2>/dev/null); then
      birth_of $! && echo "listens $address $port $! $born_now"
    fi
  done
}

# $targets has a line for each listener: its address, its port and its word.
reach() {
  local address port word calls=()
  while read -r address port word; do
    timeout 5 bash --norc -c 'read -r said <"/dev/tcp/$0/$1" && [[ $said == "$2" ]] && echo "reached $0 $2"' \
      "$address" "$port" "$word" </dev/null 2>/dev/null &
    calls+=($!)
  done <<<"$targets"
  wait "${calls[@]}"
  return 0
}

stop_listening() {
  local pid born
  while read -r pid born; do
    ! { birth_of "$pid" && [[ $born_now == "$born" ]]; } || kill "$pid" 2>/dev/null
  done <<<"$listeners"
  return 0
}
