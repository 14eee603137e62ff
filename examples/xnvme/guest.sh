#!/bin/bash
# Runs xNVMe's tests in the guest of machine.toml. Its arguments go to pytest. See docs/results/xnvme.md.
set -euo pipefail

fail() {
	echo "guest.sh: $1" >&2
	exit 2
}

# The tests format and sanitize /dev/nvme0, and unbind every NVMe drive.
[ -x /usr/local/bin/nvmelab-agent ] || fail "this erases drives: run it only by nvmelab shell"
build=/share/builddir
[ -x $build/tools/xnvme ] || fail "there is no builddir/tools/xnvme: --share a built xNVMe checkout"
[ -d $build/python/cijoe ] ||
	fail "cijoe is missing: pip install --no-deps --target builddir/python cijoe==0.9.60"

# Programs start much sooner from the guest's memory than from the share.
for program in "$build"/{tools,tools/xnvmeperf,tests,examples,toolbox}/* /share/fio/fio; do
	[[ ! -f $program || ! -x $program ]] || programs+=("$program")
done
cp "${programs[@]}" /usr/local/bin
cp $build/lib/libxnvme.so.0 /usr/lib/x86_64-linux-gnu
export PYTHONPATH=$build/python
# Debian 13 has renamed this library, but programs from other systems know the old name.
ln -sf libaio.so.1t64 /usr/lib/x86_64-linux-gnu/libaio.so.1
# xnvme-driver reserves this many MiB of huge pages. The tests need them before they first call it.
export HUGEMEM=512
echo $((HUGEMEM / 2)) >/proc/sys/vm/nr_hugepages

# Prints cijoe's entry for a path, given its NSID and its labels.
device() {
	printf '[[devices]]\nuri = "%s"\nnsid = %s\nlabels = [%s]\n' "$1" "$2" "$(printf '"%s", ' "${@:3}")"
}

# Prints the entries for both nodes of a controller's namespace, given its labels.
drive() {
	device "/dev/nvme$1n1" 1 dev bdev "${@:2}"
	device "/dev/ng$1n1" 1 dev cdev "${@:2}"
}

{
	printf 'os.name = "debian"\nfio.bin = "fio"\nfio.engines.xnvme.type = "builtin"\n'
	drive 0 nvm scc write_zeroes sanitize log_health_ns idfy_cs
	# The test of Write Uncorrectable would also try the block backends, which cannot send it.
	device /dev/ng0n1 1 cdev write_uncor
	drive 1 zns zrwa changes_log
	device /dev/ng2n1 1 dev cdev kvs
	drive 3 fdp
	drive 4 pi1
	drive 5 pi2
	drive 6 pi3
	drive 7 pi1_ex
	drive 8 pi1_pif2
	device /dev/nvme0 0 ctrlr cdev
	device /tmp/xnvme-testfile.bin 1 file
} >/tmp/cijoe.toml

# These are the backends that go round the kernel, and the test of an installed library.
chosen="not (ramdisk or pcie or fabrics or spdk or libvfn or cuda or linkandload)"
fio --enghelp | grep xnvme >/dev/null || chosen+=" and not test_fio"

# Some tests leave files in the current directory.
cd "$(mktemp -d)"
exec python3 -m pytest /share/cijoe/tests -p no:cacheprovider --config /tmp/cijoe.toml \
	--output $build/cijoe-output -k "$chosen" "$@" </dev/null
