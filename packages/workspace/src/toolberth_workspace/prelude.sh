# shellcheck shell=sh
# The shell of one command. It restores the exported variables, waits for the command on standard
# input, and reports its directory and variables to the file $1 as it leaves.
# The lines are joined into one, so that the line numbers in errors are the command's own.
eval "${_TB_STATE-}";
unset _TB_STATE;
__tb_report=$1;
set --;
__tb_enter() {
    __tb_previous=${OLDPWD:-$2};
    cd "$1" 2>/dev/null || { echo "[$1 is gone, so this runs in $2]"; cd "$2" || exit; };
    OLDPWD=$__tb_previous;
};
__tb_leave() {
    set +aeuxC;
    [ -n "$__tb_report" ] || return 0;
    unset _TB_RUN _;
    { printf '%s\0' "$PWD"; export -p; } >"$__tb_report";
    __tb_report=;
};
if [ -n "${BASH_VERSION-}" ]; then IFS= read -r -d '' __tb_command; else __tb_command=$(command -p cat); fi;
[ -n "$__tb_command" ] || exit;
exec </dev/null;
trap '{ __tb_leave; } 2>/dev/null' EXIT;
eval "$__tb_command";
{ set -- $?; __tb_leave; } 2>/dev/null;
exit "$1"
