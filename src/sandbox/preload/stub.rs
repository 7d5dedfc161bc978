//! Shared objects with no code and no symbols, for the loaders of programs that cannot use the real library.
//! They are written out here, since few compilers that build hermetic can link one.

/// A little-endian kind of program.
struct Architecture {
    platforms: &'static [&'static str],
    /// The size of an address, in bytes.
    word: u64,
    machine: u64,
    flags: u64,
}

/// 32-bit x86, and those that a cross build may run under an emulator.
const ARCHITECTURES: [Architecture; 3] = [
    Architecture { platforms: &["i686", "i386", "i486", "i586"], word: 4, machine: 3, flags: 0 },
    Architecture { platforms: &["aarch64"], word: 8, machine: 183, flags: 0 },
    // EABI 5, with either convention for floating point.
    Architecture { platforms: &["v7l", "v5l", "v6l", "v8l"], word: 4, machine: 40, flags: 5 << 24 },
];

/// For each kind of program but x86-64: what its loader may put for `$PLATFORM`, and a library that does nothing.
pub fn empty_libraries() -> impl Iterator<Item = (&'static [&'static str], Vec<u8>)> {
    ARCHITECTURES.iter().map(|kind| (kind.platforms, kind.empty_library()))
}

impl Architecture {
    fn empty_library(&self) -> Vec<u8> {
        const READ_WRITE: u64 = 6;
        let Self { word, machine, flags, .. } = *self;
        let (header_size, segment_size, symbol_size) = if word == 4 { (52, 32, 16) } else { (64, 56, 24) };
        let dynamic = header_size + 3 * segment_size;
        let hash = dynamic + 12 * word;
        let symbols = hash + 4 * 4;
        let strings = symbols + symbol_size;
        let end = strings + 4;

        let mut bytes = b"\x7fELF".to_vec();
        let mut put = |size: u64, values: &[u64]| {
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size as usize)));
        };
        // The class, little-endian, version 1.
        put(1, &[word / 4, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        // ET_DYN, version 1, no entry, no sections, three program headers.
        put(2, &[3, machine]);
        put(4, &[1]);
        put(word, &[0, header_size, 0]);
        put(4, &[flags]);
        put(2, &[header_size, segment_size, 3, 0, 0, 0]);
        // PT_LOAD, PT_DYNAMIC, and PT_GNU_STACK, without which the stack would become executable.
        for (kind, start, size, alignment) in
            [(1, 0, end, 1 << 16), (2, dynamic, hash - dynamic, word), (0x6474_e551, 0, 0, 16)]
        {
            if word == 4 {
                put(4, &[kind, start, start, start, size, size, READ_WRITE, alignment]);
            } else {
                put(4, &[kind, READ_WRITE]);
                put(8, &[start, start, start, size, size, alignment]);
            }
        }
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_NULL.
        put(word, &[4, hash, 5, strings, 6, symbols, 10, 1, 11, symbol_size, 0, 0]);
        // One empty bucket and chain. The null symbol and the empty string are zeros.
        put(4, &[1, 1, 0, 0]);
        bytes.resize(end as usize, 0);
        bytes
    }
}
