# shellcheck shell=bash
# PostgreSQL and Temporal. Tests start servers of their own, because they also kill them.

install_postgres() {
    local settings=/etc/postgresql-common/createcluster.d
    if has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb'; then return; fi
    if ((EUID == 0)) && has apt-get; then
        # Otherwise Debian's package makes a cluster and starts it on port 5432.
        mkdir -p $settings
        echo "create_main_cluster = false" >$settings/toolberth.conf
    fi
    need_apt initdb postgresql
    rm -f $settings/toolberth.conf
}

in_background postgres install_postgres
has temporal || in_background temporal need_conda temporal temporalio-cli
