#!/bin/sh
# Writes small files of every format to ./samples, with the same bytes on every run.
#
# Usage: samples.sh FIXTURES [--remake], where FIXTURES is the absolute path of tests/fixtures/info-zip.
# The zips are copied from there, so that the tests do not need `zip`. With --remake, Info-ZIP makes them anew.
set -eu
zips=$1
umask 022
export TZ=UTC LC_ALL=C
mkdir samples work
cd work

long=$(printf 'n%.0s' $(seq 70))
mkdir -p "t/$long/$long" t/empty t/lower p-1.dist-info
age() { find . -exec touch -h -d @1700000000 {} +; }
list() { find "$@" | sort; }

echo 'const char built[] = "on Nov 14 2023"; int one(void) { return built[0]; }' >one.c
cc -c -fPIC -g -gz -ffile-prefix-map="$PWD"=/src one.c -o ../samples/object.o
cc -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro,--build-id,-rpath,/opt/lib ../samples/object.o -o ../samples/library.so
sed 's/2023/2023, in a longer text/' one.c | cc -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro -xc - -o ../samples/moved.so
SOURCE_DATE_EPOCH=1700000000 objcopy -O pei-x86-64 -j .text -j .rodata ../samples/library.so ../samples/program.exe
printf '\313\r\r\n\0\0\0\0TIME\005\0\0\0\343\0/src/module.py\0' >../samples/module.pyc

seq 40 >t/text
seq 3 >"t/$long/$long/deep"
cp ../samples/module.pyc t
cp ../samples/object.o "$long.o"
touch t/.wh.gone t/lower/.wh..wh..opq
ln t/text t/twin
ln -s "$long/$long" t/link
ln -s ../../outside t/up
ln -s /outside t/absolute
printf 't/module.pyc,sha256=old,1\n"t/text",,\np-1.dist-info/RECORD,,\n' >p-1.dist-info/RECORD
age
gzip -c t/text t/twin >../samples/two.gz
gzip -c t/text >t/text.gz
for block in 1 3 5 7 9; do echo x | dd of=holes bs=64k seek=$block conv=notrunc status=none; done

age
pack() { tar --create --sort=name --blocking-factor=1 --owner=u:7 --group=g:7 --mtime=@1700000000 "$@"; }
pax=--pax-option=exthdr.name=pax,globexthdr.name=global,globexthdr.mtime=0,delete=atime,delete=ctime
pack --format=gnu -f ../samples/gnu.tar t
pack --format=pax $pax,comment=all,SCHILY.xattr.user.a:=b -f ../samples/pax.tar t
pack --format=v7 -f ../samples/v7.tar t/text t/twin t/module.pyc
pack --format=gnu --sparse --hole-detection=raw -f ../samples/sparse.tar holes
pack --format=gnu --no-recursion --transform='s,^t/text,t/up/a,;s,^t/module,t/absolute/,' -f ../samples/through.tar \
    t/up t/absolute t/text t/module.pyc

ar qcsU ../samples/gnu.a "$long.o"
ar qcD ../samples/nested.a t/text.gz t/module.pyc
ar qcsDT thin.a "$long.o"
cp thin.a ../samples
# `ar` writes the current time into the symbol table; replace it with a fixed one.
printf 1700000000 | dd of=../samples/gnu.a bs=1 seek=24 conv=notrunc status=none

# cpio itself would write this file system's inode numbers, and the tests do not need it.
# Arguments: magic, inode, mode, count of links, name and the file with the content.
member() {
    size=$(wc -c <"$6")
    if [ "$1" = 070707 ]; then
        printf '070707%06o%06o%06o%06o%06o%06o%06o%011o%06o%011o%s\0' 9 "$2" "$3" 1000 7 "$4" 0 1700000000 \
            $((${#5} + 1)) "$size" "$5"
        cat "$6"
        return
    fi
    sum=0
    if [ "$1" = 070702 ]; then sum=$(($(od -An -v -tu1 "$6" | tr -s ' \n' +)0)); fi
    printf %s "$1"
    printf %08X "$2" "$3" 1000 7 "$4" 1700000000 "$size" 8 1 0 0 $((${#5} + 1)) $sum
    printf %s "$5"
    head -c $((4 - (110 + ${#5}) % 4)) /dev/zero
    cat "$6"
    head -c $((-size & 3)) /dev/zero
}
for magic in 070701 070702 070707; do
    {
        member $magic 20 040755 3 t /dev/null
        member $magic 21 0100664 2 t/twin /dev/null
        member $magic 21 0100664 2 t/text t/text
        member $magic 22 0100600 1 t/module.pyc t/module.pyc
        member $magic 0 0 1 'TRAILER!!!' /dev/null
    } >../samples/$magic.cpio
done
{
    cat ../samples/070701.cpio
    gzip -n <../samples/070702.cpio
    gzip -n <../samples/070701.cpio
} >../samples/initramfs

if [ "${2-}" = --remake ]; then
    rm -f "$zips"/*.zip
    list t p-1.dist-info ! -type l ! -name twin >../names
    # Reading a file changes its access time, which zip records.
    age && zip -q "$zips/plain.zip" -@ <../names
    age && list t/text* t/module.pyc | zip -q -0 -fz "$zips/wide.zip" -@
    age && zip -q - t/text t/module.pyc | cat >"$zips/piped.zip"
fi
cp "$zips"/*.zip ../samples
cat ../samples/library.so ../samples/piped.zip >../samples/behind.zip
