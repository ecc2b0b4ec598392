# shellcheck shell=bash
# Devstack sources this file once for each phase.

PCICARE_DROP_IN=$NOVA_CONF_DIR/nova.conf.d/pcicare.conf

function pcicare_features {
    local features=()
    [[ $PCICARE_DEVICES == False ]] || features+=(devices)
    [[ $PCICARE_IMAGE_FILTER == False ]] || features+=(images)
    [[ $PCICARE_REQUEST_SPECS == False ]] || features+=(request_specs)
    [[ $PCICARE_IRONIC == False ]] || features+=(ironic)
    [[ $PCICARE_SHARED_DISK == False ]] || features+=(pools)
    local IFS=,
    echo "${features[*]}"
}

function pcicare_configure_libvirt {
    local file=$1
    iniset "$file" DEFAULT compute_driver pcicare.LibvirtDriver
    iniset "$file" pcicare state_dir "$PCICARE_STATE_DIR"
    iniset "$file" pcicare cleaners "$PCICARE_CLEANERS"
    iniset "$file" pcicare cleaner_command "$PCICARE_CLEANER_COMMAND"
    iniset "$file" pcicare shared_disk_provider "$PCICARE_SHARED_DISK_PROVIDER"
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

function pcicare_configure_filters {
    local file=$1
    local enabled
    enabled=$(iniget "$file" filter_scheduler enabled_filters)
    enabled=",${enabled// /},"
    if [[ $PCICARE_IMAGE_FILTER == True ]]; then
        enabled=${enabled/,ImagePropertiesFilter,/,CompatImagePropertiesFilter,}
    fi
    if [[ $PCICARE_DEVICES == True && $enabled != *,PciPassthroughFilter,* ]]; then
        enabled+=PciPassthroughFilter,
    fi
    iniset "$file" filter_scheduler enabled_filters "${enabled:1:-1}"
}

# local.conf and other plugins are applied after us, and iniset overwrites every
# line of a repeated option. Nova adds the values in this file to theirs.
function pcicare_write_drop_in {
    mkdir -p "$(dirname "$PCICARE_DROP_IN")"
    {
        echo "[oslo_messaging_notifications]"
        echo "driver = pcicare"
        if [[ $PCICARE_IMAGE_FILTER == True ]]; then
            echo "[filter_scheduler]"
            echo "available_filters = nova.scheduler.filters.all_filters"
            echo "available_filters = nova_pcicare.scheduler.filters.CompatImagePropertiesFilter"
        fi
    } > "$PCICARE_DROP_IN"
}

function pcicare_configure {
    local files=("$NOVA_CONF")
    local cell file features
    features=$(pcicare_features)
    if [[ -z $features ]]; then
        rm -f "$PCICARE_DROP_IN"
        return
    fi
    for cell in $(seq 1 "$NOVA_NUM_CELLS"); do
        files+=("$(conductor_conf "$cell")")
    done
    # n-cpu's file is copied from NOVA_CONF when it starts, after this phase. So
    # NOVA_CONF takes the compute settings too.
    pcicare_configure_compute "$NOVA_CONF"
    pcicare_configure_filters "$NOVA_CONF"
    pcicare_write_drop_in
    for file in "${files[@]}"; do
        # A host without a conductor has no cell files.
        if [[ ! -f $file ]]; then
            continue
        fi
        iniset "$file" pcicare features "$features"
        if [[ $PCICARE_DEVICES == True ]]; then
            iniset "$file" filter_scheduler pci_in_placement True
        fi
    done
}

if is_service_enabled nova; then
    case "$1/${2:-}" in
        stack/install)
            echo_summary "Installing nova-pcicare"
            setup_develop "$PCICARE_DIR"
            # Devstack links only its own choice of programs out of the venv.
            if [[ $GLOBAL_VENV == True ]]; then
                sudo ln -sf "$DEVSTACK_VENV"/bin/nova-pcicare{,-status} /usr/local/bin
            fi
            ;;
        stack/post-config)
            echo_summary "Configuring nova-pcicare"
            pcicare_configure
            ;;
        unstack/*)
            # We have no service of our own. The ledger stays, since it may be
            # all that says which drives are dirty.
            rm -f "$PCICARE_DROP_IN"
            ;;
        clean/*)
            sudo rm -rf "${PCICARE_STATE_DIR:?}"
            rm -f "$PCICARE_DROP_IN"
            if [[ $GLOBAL_VENV == True ]]; then
                sudo rm -f /usr/local/bin/nova-pcicare{,-status}
            fi
            pip_uninstall nova-pcicare
            ;;
    esac
fi
