# shellcheck shell=bash
# Runs one phase of the devstack plugin without devstack:
#
#   NOVA_CONF_DIR=... [LOCAL_CONF=...] bash testbed/devstack_stand_ins.sh stack post-config
#
# These stand in for the functions and variables that the plugin uses. What would
# change the machine is only printed.
set -o errexit

declare -A GITDIR=(["nova-pcicare"]=$(cd "$(dirname "$0")/.." && pwd))
export NOVA_CONF=${NOVA_CONF_DIR:?}/nova.conf
export NOVA_NUM_CELLS=${NOVA_NUM_CELLS:-1}
export CELLSV2_SETUP=${CELLSV2_SETUP:-superconductor}
export DATA_DIR=${DATA_DIR:-/opt/stack/data}
export GLOBAL_VENV=${GLOBAL_VENV:-True}
export DEVSTACK_VENV=$DATA_DIR/venv
export VIRT_DRIVER=${VIRT_DRIVER:-libvirt}

function conductor_conf {
    echo "$NOVA_CONF_DIR/nova_cell$1.conf"
}

function is_service_enabled {
    [[ $1 == nova && ${WITHOUT_NOVA:-} != 1 ]]
}

function echo_summary {
    echo "$*"
}

function setup_develop {
    echo "setup_develop $*"
}

function pip_uninstall {
    echo "pip_uninstall $*"
}

function sudo {
    echo "sudo $*"
}

function trueorfalse {
    if [[ ${!2:-} =~ ^(1|[Yy]es|YES|[Tt]rue|TRUE)$ ]]; then
        echo True
    elif [[ ${!2:-} =~ ^(0|[Nn]o|NO|[Ff]alse|FALSE)$ ]]; then
        echo False
    else
        echo "$1"
    fi
}

function iniget {
    awk -v section="[$2]" -v option="$3" '
        /^\[/ { inside = $0 == section }
        inside && $0 ~ "^" option " *=" { sub(/^[^=]*= */, ""); print }' "$1"
}

# Overwrites every line that the option has, or else puts one first in its section.
function iniset {
    local words present
    read -ra words <<< "$4"
    grep -sqxF "[$2]" "$1" || printf '\n[%s]\n' "$2" >> "$1"
    present=$(iniget "$@" | wc -l)
    line="$3 = ${words[*]}" awk -v section="[$2]" -v option="$3" -v present="$present" '
        /^\[/ { inside = $0 == section }
        inside && $0 ~ "^" option " *=" { $0 = ENVIRON["line"] }
        { print }
        $0 == section && !present { print ENVIRON["line"] }' "$1" > "$1.new"
    mv "$1.new" "$1"
}

# Applies the part of a local.conf that is for nova.conf, with one line to an option.
# As in devstack, a value loses one level of backslashes and is then expanded.
function apply_local_conf {
    local line section option value ours=no
    # shellcheck disable=SC2162,SC2016
    while read line; do
        case $ours/$line in
            */'[[post-config|$NOVA_CONF]]') ours=yes ;;
            */'[['*) ours=no ;;
            yes/'#'*) ;;
            yes/'['*) section=${line:1:-1} ;;
            yes/*=*)
                read -r option <<< "${line%%=*}"
                read -r value <<< "${line#*=}"
                eval "iniset \"\$NOVA_CONF\" $section $option \"$value\""
                ;;
        esac
    done < "$1"
}

# shellcheck source=devstack/settings
source "${GITDIR[nova-pcicare]}/devstack/settings"
# shellcheck source=devstack/plugin.sh
source "${GITDIR[nova-pcicare]}/devstack/plugin.sh" "$@"
if [[ $* == "stack post-config" && -n ${LOCAL_CONF:-} ]]; then
    apply_local_conf "$LOCAL_CONF"
fi
