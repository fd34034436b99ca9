# shellcheck shell=dash
# A job of init's: runs /bin/script with the host's files as its root. See qemu.run_on_host_files.
for module in /modules/*.ko; do
    [ ! -e "$module" ] || insmod "$module"
done
folder=$(cat /bin/folder)
mkdir /host /folder
mount -t virtiofs -o ro host /host
mount --bind "/host$folder" /folder
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir /host/dev/pts /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mount -t devpts devpts /host/dev/pts
for name in tmp var/tmp run dev/shm; do
    mount -t tmpfs tmpfs /host/$name
done
mkdir -p "/host$folder" /host/run/results
mount --bind /folder "/host$folder"
mount --bind /results /host/run/results
cp /bin/script /host/run
ip link set lo up
unset PYTHONHOME PYTHONPATH
# As switch_root does, but in a namespace, so that init keeps its own files.
HOME=/tmp unshare -m sh -c 'cd /host; mount --move . /
    PATH=/usr/sbin:/usr/bin:/sbin:/bin exec /bin/chroot . /run/script' >/results/output 2>&1 </dev/null
echo $? >/results/status
