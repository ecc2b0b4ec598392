#!/bin/sh
# Runs in a node, with the lab's private key as its input.
set -eu
[ ! -e /run/sshd.pid ] || exit 0

home=/var/lib/nova/.ssh
install -d -m 700 -o nova $home
install -d /run/sshd
install -m 600 /dev/fd/0 /run/sshd.key
install -m 600 -o nova /run/sshd.key $home/id_ed25519
ssh-keygen -y -f /run/sshd.key > $home/authorized_keys
echo "* $(cat $home/authorized_keys)" > $home/known_hosts
# Sshd refuses an account whose password is locked.
usermod --password '*' nova

# The default key exchange takes seconds under emulation.
cat > /run/sshd.conf <<END
HostKey /run/sshd.key
AllowUsers nova
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
Subsystem sftp internal-sftp
END
/usr/sbin/sshd -f /run/sshd.conf -E /var/log/lab/sshd.log
