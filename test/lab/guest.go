package main

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// volumeImage is in memory, so that a flood of the guest's second disk never reaches a real one.
	volumeImage = "/run/volume.img"
	// volumeLimits are like a small cloud volume's: 50 MiB and 3,000 operations a second.
	volumeLimits = "throttling.bps-total=52428800,throttling.iops-total=3000"
)

// startGuest boots the second node: cgroup v2, systemd, and two sockets of two
// cores with two threads each, every socket a NUMA node.
func startGuest(ctx context.Context, s spec, token string) error {
	disk := filepath.Join(s.Dir, "guest.img")
	if err := buildGuestDisk(ctx, s, token, disk); err != nil {
		return err
	}
	if err := addVolume(ctx); err != nil {
		return err
	}
	if err := execute(ctx, "sh", "-c", "ip tuntap add tap0 mode tap && ip link set tap0 master br0 up"); err != nil {
		return err
	}
	// Eight emulated CPUs must not crowd out the control plane beside them.
	// Nehalem has no AVX, which is slower emulated than the code that it replaces.
	go supervise(ctx, "guest", "nice", "-n", "5", s.Tools.QEMU+"/qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-serial", "stdio",
		"-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-m", "4G", "-smp", "8,sockets=2,cores=2,threads=2",
		"-object", "memory-backend-ram,id=m0,size=2G", "-numa", "node,nodeid=0,cpus=0-3,memdev=m0",
		"-object", "memory-backend-ram,id=m1,size=2G", "-numa", "node,nodeid=1,cpus=4-7,memdev=m1",
		"-kernel", s.Tools.Kernel+"/vmlinuz",
		"-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off net.ifnames=0 tsc=reliable "+
			// A kernel that locks up before it has started init boots again.
			"softlockup_panic=1 panic=-1 sysctl.kernel.softlockup_panic=0 "+
			// The guest's CPUs share a few real ones, so Go's spinning threads only slow each other.
			"systemd.setenv=GOMAXPROCS=2",
		"-drive", "file="+disk+",if=none,id=disk,format=raw,cache=unsafe", "-device", "nvme,serial=disk,drive=disk",
		"-drive", "file="+volumeImage+",if=none,id=volume,format=raw,"+volumeLimits,
		"-device", "virtio-blk-pci,drive=volume",
		"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=")
	return nil
}

// addVolume makes the two file systems that config/guest/lab-volume.service mounts.
func addVolume(ctx context.Context) error {
	const script = `
		truncate --size=1G "$1"
		mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0,nodiscard "$1" 768M
		mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0,nodiscard,offset=$((768 << 20)) "$1" 256M`
	return execute(ctx, "sh", "-euc", script, "sh", volumeImage)
}

func buildGuestDisk(ctx context.Context, s spec, token, disk string) error {
	root := filepath.Join(s.Dir, "guest")
	guest := node{Name: "guest", Driver: "systemd", PodSubnet: "10.80.0.0/24", CNI: "/usr/local/bin", Token: token}
	if err := guest.render(root + labDir); err != nil {
		return err
	}
	units, err := fs.Sub(configFiles, "config/guest")
	if err != nil {
		return err
	}
	if err := os.CopyFS(root+"/etc/systemd/system", units); err != nil {
		return err
	}
	const script = `
		root=$1 disk=$2 debian=$3 kubernetes=$4 containerd=$5 runc=$6 cni=$7 crun=$8 servers=$9 kernel=${10}
		tar -C "$root" -xf "$debian/root.tar"
		cp -a "$kernel/modules" "$root/lib/"
		cp "$kubernetes/kubelet" "$containerd"/* "$runc"/* "$cni"/* "$root/usr/local/bin/"
		cp -a "$crun" "$root/opt/crun"
		[ -z "$servers" ] || { mkdir -p "$root$servers"; cp -aT "$servers" "$root$servers"; }
		cp -a /var/lib/containerd "$root/var/lib/"
		install -D -t "$root` + labDir + `/certs" ` + labDir + `/certs/apiserver.crt
		echo guest >"$root/etc/hostname"
		echo 127.0.0.1 localhost >"$root/etc/hosts"
		for unit in kubelet.service shell.socket; do
			ln -s "../$unit" "$root/etc/systemd/system/multi-user.target.wants/"
		done
		rm -rf "$root/etc/systemd/system/timers.target.wants"
		ln -s /dev/null "$root/etc/systemd/system/getty.target"
		mkfs.ext4 -q -d "$root" "$disk" 8G
		rm -rf "$root"`
	t := s.Tools
	return execute(ctx, "sh", "-euc", script, "sh",
		root, disk, t.Debian, t.Kubernetes, t.Containerd, t.Runc, t.CNI, t.Crun, t.Servers, t.Kernel)
}
