# shellcheck shell=bash
# Sourced by the other tools. Needs only Python 3.11, and no root.
# Nova 27 and RHEL 9's libraries are tested on Python 3.9, which PYTHON39 may name.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Most of what we install is never imported, so only imports compile it.
unset PYTHONDONTWRITEBYTECODE

# pins_of NAME: a point release has the libraries of its series.
function pins_of {
    case $1 in
        rhel9) cat "$ROOT/constraints/rhel9.txt" ;;
        *.*) sed "s/^nova==.*/nova==$1/" "$ROOT/constraints/nova-${1%%.*}.txt" ;;
        *) cat "$ROOT/constraints/nova-$1.txt" ;;
    esac
}

# use_environment NAME: build a virtual environment with that nova and this checkout
# in it, unless it is up to date, and put it first on PATH. NAME is a series such as
# 34, a point release such as 29.0.0, or rhel9.
function use_environment {
    local name=$1
    local venv=$ROOT/.venv-$name
    local python=${PYTHON:-$(command -v python3.11 || command -v python3)}
    local linters=()
    if [[ $name == 34 ]]; then
        venv=$ROOT/.venv
        linters=(-r "$ROOT/lint-requirements.txt")
    elif [[ $name == 27* || $name == rhel9 ]]; then
        python=${PYTHON39:-python3.9}
    fi
    local pins wanted
    pins=$(pins_of "$name") || return
    wanted=$(cat - "$ROOT"/{{test,lint}-requirements.txt,setup.cfg,setup.py,VERSION} <<< "$pins" | cksum)
    # Two runs may arrive here at once.
    mkdir -p "$venv" && exec 9> "$venv/lock" && flock 9 || return
    if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
        echo "Setting up nova $name in $venv" >&2
        if [[ ! -x $venv/bin/pip ]]; then
            "$python" -m venv "$venv" || return
        fi
        echo "$pins" > "$venv/pins.txt"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
            -c "$venv/pins.txt" -r "$ROOT/test-requirements.txt" "${linters[@]}" \
            -e "$ROOT" >&2 || return
        echo "$wanted" > "$venv/installed"
    fi
    exec 9>&-
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
