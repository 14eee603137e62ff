#!/busybox sh
# The guest's first process. It assembles a writable root, then becomes the agent.
# If anything fails it exits, so that the kernel panics and QEMU ends.
set -e

/busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev

# Linux gives MODULE.PARAMETER=VALUE only to built-in drivers, and insmod does not look for it.
read -r options </proc/cmdline
load() {
	name=${1#*-}
	name=${name%.ko}
	set -f
	for option in $options; do
		case $option in
		"$name".* | "${name%%-*}_${name#*-}".*) set -- "$@" "${option#*.}" ;;
		esac
	done
	set +f
	insmod "$@"
}

# Loading nvme returns once the controllers are probed and their namespaces scanned.
for module in /modules/*.ko; do
	if [ -e "$module" ]; then load "$module"; fi
done

mount -t tmpfs changes /changes
mkdir /changes/root /changes/modules /changes/root.work /changes/modules.work
writable() {
	mount -t squashfs -o ro "$1" "/images/$2"
	mount -t overlay -o "lowerdir=/images/$2,upperdir=/changes/$2,workdir=/changes/$2.work" "$2" "$3"
}
writable /dev/vda root /root
mkdir -p /root/usr/lib/modules /dev/pts /dev/shm
writable /dev/vdb modules /root/usr/lib/modules

mount -t sysfs sys /root/sys
# Unpacking what no one reads would double the time that a large program takes to start.
echo 0 >/root/sys/block/vda/queue/read_ahead_kb
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cp /nvmelab-agent /root/usr/local/bin

# The port is named by the index of its virtio device.
set -- /dev/vport*p1
exec <>"$1" >&0
/busybox mount -o move /dev /root/dev
/busybox mount -o move /proc /root/proc
export HOME=/root LANG=C.UTF-8 PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
exec /busybox switch_root /root /usr/local/bin/nvmelab-agent
