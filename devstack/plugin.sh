# shellcheck shell=bash
# Devstack sources this file once for each phase.

function pcicare_add_value {
    local file=$1 section=$2 option=$3
    shift 3
    local value present
    for value in "$@"; do
        present=$(iniget_multiline "$file" "$section" "$option")
        if [[ " $present " != *" $value "* ]]; then
            iniadd "$file" "$section" "$option" "$value"
        fi
    done
}

function pcicare_configure_libvirt {
    local file=$1
    local cleaners="" provider=none
    if [[ $PCICARE_DEVICES == True ]]; then
        cleaners=$PCICARE_CLEANERS
    fi
    if [[ $PCICARE_SHARED_DISK == True ]]; then
        provider=$PCICARE_SHARED_DISK_PROVIDER
    fi
    iniset "$file" DEFAULT compute_driver pcicare.LibvirtDriver
    iniset "$file" pcicare state_dir "$PCICARE_STATE_DIR"
    iniset "$file" pcicare cleaners "$cleaners"
    iniset "$file" pcicare cleaner_command "$PCICARE_CLEANER_COMMAND"
    iniset "$file" pcicare shared_disk_provider "$provider"
}

function pcicare_runs_ironic {
    [[ $VIRT_DRIVER == ironic && $PCICARE_IRONIC == True ]]
}

function pcicare_configure_compute {
    local file=$1
    if pcicare_runs_ironic; then
        iniset "$file" DEFAULT compute_driver pcicare.IronicDriver
        # Under a superconductor, n-cpu is on its cell's message queue.
        if [[ $CELLSV2_SETUP != singleconductor ]]; then
            iniset "$file" pcicare ironic_ask_scheduler False
        fi
    elif [[ $VIRT_DRIVER == libvirt && "$PCICARE_DEVICES $PCICARE_SHARED_DISK" == *True* ]]; then
        pcicare_configure_libvirt "$file"
        if [[ $PCICARE_DEVICES == True ]]; then
            iniset "$file" pci report_in_placement True
        fi
    fi
}

function pcicare_configure_filter {
    local file=$1
    local enabled
    enabled=$(iniget "$file" filter_scheduler enabled_filters)
    enabled=",${enabled// /},"
    enabled=${enabled/,ImagePropertiesFilter,/,CompatImagePropertiesFilter,}
    iniset "$file" filter_scheduler enabled_filters "${enabled:1:-1}"
    pcicare_add_value "$file" filter_scheduler available_filters \
        nova.scheduler.filters.all_filters \
        nova_pcicare.scheduler.filters.CompatImagePropertiesFilter
}

function pcicare_configure {
    local files=("$NOVA_CONF")
    local cell file
    for cell in $(seq 1 "$NOVA_NUM_CELLS"); do
        files+=("$(conductor_conf "$cell")")
    done
    # n-cpu's file is copied from NOVA_CONF when it starts, after this phase. So
    # NOVA_CONF takes the compute settings too.
    pcicare_configure_compute "$NOVA_CONF"
    if [[ $PCICARE_IMAGE_FILTER == True ]]; then
        pcicare_configure_filter "$NOVA_CONF"
    fi
    for file in "${files[@]}"; do
        # A host without a conductor has no cell files.
        if [[ ! -f $file ]]; then
            continue
        fi
        if [[ $PCICARE_DEVICES == True ]]; then
            iniset "$file" filter_scheduler pci_in_placement True
        fi
        if [[ "$PCICARE_REQUEST_SPECS $PCICARE_SHARED_DISK" == *True* ]] || pcicare_runs_ironic; then
            pcicare_add_value "$file" oslo_messaging_notifications driver pcicare
        fi
    done
}

if is_service_enabled nova; then
    case "$1/${2:-}" in
        stack/install)
            echo_summary "Installing nova-pcicare"
            setup_develop "$PCICARE_DIR"
            ;;
        stack/post-config)
            echo_summary "Configuring nova-pcicare"
            pcicare_configure
            ;;
        unstack/*)
            # We have no service of our own. The ledger stays, since it may be
            # all that says which drives are dirty.
            ;;
        clean/*)
            sudo rm -rf "${PCICARE_STATE_DIR:?}"
            pip_uninstall nova-pcicare
            ;;
    esac
fi
