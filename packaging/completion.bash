# Completion of cloche for bash. The tables come from `cloche --describe`, by a verb's full title.
# shellcheck shell=bash disable=SC2154

# @tables@

# Offers those lines of standard input that fit. Unlike compgen -W, it expands nothing in them.
_cloche_offer() {
    local line
    while IFS= read -r line; do
        [[ -n $line && $line == "$current"* ]] && COMPREPLY+=("$line")
    done
}

# Offers the names and ids in the answer to a verb that lists.
_cloche_offer_listed() {
    _cloche_offer < <(timeout 2 "${COMP_WORDS[0]/#\~\//$HOME/}" "$@" --json "${contact[@]}" \
        2>/dev/null | sed -nE 's/^    "(name|id)": "([[:alnum:]][[:alnum:]_.:@/-]*)",?$/\2/p')
}

# Offers what may stand for a placeholder of the help.
_cloche_offer_values() {
    case $1 in
    VM) _cloche_offer_listed ps ;;
    SNAPSHOT) _cloche_offer_listed snapshot ls ;;
    IMAGE) _cloche_offer_listed image ls ;;
    TOKEN) _cloche_offer_listed token ls ;;
    *FILE* | PATH | SOURCE | DESTINATION | DIR)
        compopt -o filenames 2>/dev/null
        _cloche_offer < <(compgen -A "$([[ $1 == DIR ]] && echo directory || echo file)" \
            -- "$current")
        ;;
    esac
}

# Splits the line at spaces only: bash also splits it around "=" and ":".
_cloche_split() {
    local word rest=$COMP_LINE
    for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        if [[ ${#words[@]} == 0 || $rest == [[:space:]]* ]]; then
            words+=("$word")
        else
            words[-1]+=$word
        fi
        rest=${rest#"${rest%%[![:space:]]*}"}
        rest=${rest#"$word"}
    done
}

_cloche() {
    local title=cloche current=$2 word flag='' flags_ended='' count=0 words=() contact=() kinds
    COMPREPLY=()
    _cloche_split
    for word in "${words[@]:1:${#words[@]}-2}"; do
        read -ra kinds <<<"${_cloche_operands[$title]}"
        if [[ -n $flag ]]; then
            [[ -n ${_cloche_contact[$flag]:-} ]] && contact+=("$flag" "${word/#\~\//$HOME/}")
            flag=
        elif [[ -z $flags_ended && $word == -- ]]; then
            flags_ended=1
        elif [[ -z $flags_ended && $word == -?* ]]; then
            [[ -n ${_cloche_values[$title $word]:-} ]] && flag=$word
            [[ $word == *=* && -n ${_cloche_contact[${word%%=*}]:-} ]] && contact+=("$word")
        elif [[ -n ${_cloche_verbs[$title]} ]]; then
            [[ $word == help ]] || title=${_cloche_aliases[$title $word]:-$title $word}
            [[ -n ${_cloche_flags[$title]:-} ]] || return 0
        elif [[ ${kinds[count++]:-} == COMMAND ]]; then
            return 0 # the rest is the guest's
        fi
    done

    word=${words[-1]}
    read -ra kinds <<<"${_cloche_operands[$title]}"
    if [[ -n $flag ]]; then
        _cloche_offer_values "${_cloche_values[$title $flag]}"
    elif [[ -z $flags_ended && $word == --*=* ]]; then
        _cloche_offer_values "${_cloche_values[$title ${word%%=*}]:-}"
    elif [[ -z $flags_ended && $word == -* ]]; then
        _cloche_offer <<<"${_cloche_flags[$title]// /$'\n'}"
    elif [[ -n ${_cloche_verbs[$title]} ]]; then
        _cloche_offer <<<"${_cloche_verbs[$title]// /$'\n'}"
    elif ((count < ${#kinds[@]})); then
        _cloche_offer_values "${kinds[count]%...}"
    elif [[ ${_cloche_operands[$title]} == *... ]]; then
        _cloche_offer_values "${kinds[-1]%...}"
    fi
    return 0
}

complete -F _cloche cloche
