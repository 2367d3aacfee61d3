# shellcheck shell=bash
# If not running interactively, don't do anything
case $- in
  *i*) ;;
  *) return ;;
esac

PS1='\u@sandbox:\w\$ '
