# shellcheck shell=bash
# Runs one phase of the devstack plugin without devstack:
#
#   NOVA_CONF_DIR=... bash testbed/devstack_stand_ins.sh stack post-config
#
# These stand in for the functions and variables that the plugin uses. What would
# change the machine is only printed.
set -o errexit

declare -A GITDIR=(["nova-pcicare"]=$(cd "$(dirname "$0")/.." && pwd))
export NOVA_CONF=${NOVA_CONF_DIR:?}/nova.conf
export NOVA_NUM_CELLS=${NOVA_NUM_CELLS:-1}
export CELLSV2_SETUP=${CELLSV2_SETUP:-superconductor}
export DATA_DIR=${DATA_DIR:-/opt/stack/data}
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
    local typed=${!2:-}
    case ${typed,,} in
        1 | yes | true) echo True ;;
        0 | no | false) echo False ;;
        *) echo "$1" ;;
    esac
}

function iniget {
    awk -v section="[$2]" -v option="$3" '
        /^\[/ { inside = $0 == section }
        inside && $1 == option { sub(/^[^=]*= */, ""); print }' "$1"
}

function iniget_multiline {
    iniget "$@" | xargs
}

function iniadd {
    grep -qxF "[$2]" "$1" || echo "[$2]" >> "$1"
    line="$3 = $4" awk -v section="[$2]" '
        { print } $0 == section { print ENVIRON["line"] }' "$1" > "$1.new"
    mv "$1.new" "$1"
}

function iniset {
    awk -v section="[$2]" -v option="$3" '
        /^\[/ { inside = $0 == section } !(inside && $1 == option)' "$1" > "$1.new"
    mv "$1.new" "$1"
    iniadd "$@"
}

# shellcheck source=devstack/settings
source "${GITDIR[nova-pcicare]}/devstack/settings"
# shellcheck source=devstack/plugin.sh
source "${GITDIR[nova-pcicare]}/devstack/plugin.sh" "$@"
