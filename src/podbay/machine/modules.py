"""A read-only disk with all of the kernel's modules, which a guest loads when it first needs one.

It is part of the kit, so it always matches the kernel, and it costs a guest that never reads it no memory.
"""

# The kernel runs `modprobe` from the guest's root, which may have no shell and no /lib/modules.
BUILD = """
b=/usr/bin/busybox
$b mkdir -p /out/modules/bin /out/modules/lib
$b cp -rl /out/usr/lib/modules /out/modules/lib
$b cp $b /out/modules/bin
$b cat > /out/modules/bin/modprobe <<'END'
#!/run/podbay/bin/busybox sh
exec /run/podbay/bin/busybox chroot /run/podbay /bin/busybox modprobe "$@"
END
$b chmod 755 /out/modules/bin/modprobe
/usr/sbin/depmod --basedir /out/modules --moduledir /lib/modules $($b ls /out/usr/lib/modules)
/usr/bin/mkfs.erofs --quiet --all-root -T0 -Uclear /out/modules.erofs /out/modules
$b rm -r /out/modules
"""
