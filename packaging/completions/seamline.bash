_seamline() {
    local line=${COMP_LINE:0:COMP_POINT} words
    # COMP_WORDS is also split at colons, which sample:NAME and cuda:0 have.
    read -ra words <<<"$line"
    [[ $line == *' ' ]] && words+=('')
    mapfile -t COMPREPLY < <("${words[0]/#\~/$HOME}" complete "${words[@]:1}" 2>/dev/null)
    if [[ ${words[-1]} == *:* && $COMP_WORDBREAKS == *:* ]]; then
        COMPREPLY=("${COMPREPLY[@]#"${words[-1]%:*}:"}")
    fi
}
complete -o default -F _seamline seamline
