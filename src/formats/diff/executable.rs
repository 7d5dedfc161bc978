//! The sections, symbols and timestamps of ELF and PE programs.

use std::io;

use object::read::elf::{ElfFile, FileHeader};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile};
use object::{
    CompressionFormat, File, LittleEndian, Object, ObjectSection, ObjectSymbol, ReadRef, SectionKind,
    SymbolKind, elf, pe,
};

use crate::formats::archive::container::{Compression, Container, Field, Kind, Member, bounded_name};
use crate::formats::archive::error::{MAX_MEMBERS, check_index};
use crate::formats::archive::{Codec, ObjectReader, Span, le_number};

/// A PE section up to this size is copied to zero its timestamps, which are compared as fields instead.
const MAX_BLANKED: u64 = 64 << 20;
const MAX_LIBRARY_PATHS: usize = 1000;

pub struct Symbol {
    pub name: String,
    /// Empty if the symbol is in no section, as with a file's name or an import.
    pub section: String,
    /// From the start of its section.
    pub offset: u64,
    pub size: u64,
}

pub fn describe(span: &Span) -> io::Result<Container> {
    let program = ObjectReader::new(span);
    let container = sections(&program, span);
    program.check()?;
    container
}

fn sections(program: &ObjectReader, span: &Span) -> io::Result<Container> {
    let file = File::parse(program).map_err(io::Error::other)?;
    let mut container = Container::default();
    container.fields.push(Field::new("processor", Kind::Content, format!("{:?}", file.architecture())));
    let mut timestamps = match &file {
        File::Pe32(file) => pe_timestamps(file, span, &mut container.fields)?,
        File::Pe64(file) => pe_timestamps(file, span, &mut container.fields)?,
        _ => Vec::new(),
    };
    for section in file.sections() {
        let range = section.compressed_file_range().map_err(io::Error::other)?;
        let compression = match range.format {
            CompressionFormat::None => Compression::Stored,
            CompressionFormat::Zlib => Compression::Zlib,
            CompressionFormat::Zstandard => Compression::Framed(Codec::Zstd),
            _ => Compression::Unknown,
        };
        let mut raw = span.clipped(range.offset, range.compressed_size);
        let inside = |at: &u64| at.checked_sub(range.offset).filter(|at| at + 4 <= raw.len());
        // Each timestamp is zeroed in one section only, or all sections that overlap it would be copied.
        let timestamps: Vec<u64> =
            timestamps.extract_if(.., |at| inside(at).is_some()).filter_map(|at| inside(&at)).collect();
        if !timestamps.is_empty() && raw.len() <= MAX_BLANKED {
            let mut bytes = raw.read(0, u64::MAX)?;
            timestamps.into_iter().for_each(|at| bytes[at as usize..][..4].fill(0));
            raw = Span::of_bytes(bytes);
        }
        let name = program.counted(section.name_bytes().map_err(io::Error::other)?)?;
        let member = Member::new(name, raw, compression, Vec::new());
        container.members.push(Member { code: section.kind() == SectionKind::Text, ..member });
        check_index(container.members.len(), 0)?;
    }
    Ok(container)
}

/// Adds a PE file's times to `fields`, and returns the offsets of those that lie in sections.
fn pe_timestamps<'a, Pe: ImageNtHeaders>(
    file: &PeFile<'a, Pe, impl ReadRef<'a>>,
    span: &Span,
    fields: &mut Vec<Field>,
) -> io::Result<Vec<u64>> {
    let headers = file.nt_headers();
    let time = headers.file_header().time_date_stamp.get(LittleEndian);
    let checksum = headers.optional_header().check_sum();
    fields.push(Field::time("time in the PE header", time.into()));
    fields.push(Field::new("PE checksum", Kind::BuildId, format!("{checksum:08x}")));
    let mut offsets = Vec::new();
    for (table, name) in [
        (pe::IMAGE_DIRECTORY_ENTRY_EXPORT, "time in the export table"),
        (pe::IMAGE_DIRECTORY_ENTRY_RESOURCE, "time in the resource table"),
        (pe::IMAGE_DIRECTORY_ENTRY_DEBUG, "time in the debug table"),
    ] {
        let Some(table) = file.data_directory(table) else { continue };
        // Each of these tables has its time in its second word.
        let at = u64::from(table.file_range(&file.section_table()).map_err(io::Error::other)?.0) + 4;
        fields.extend(le_number(&span.read(at, 4)?, 0, 4).map(|time| Field::time(name, time)));
        offsets.push(at);
    }
    Ok(offsets)
}

/// The named symbols, by section and then by address. A stripped program has only its exports,
/// and one whose names are past the limit on memory has none.
pub fn symbols(span: &Span) -> Vec<Symbol> {
    let program = ObjectReader::new(span);
    let Ok(file) = File::parse(&program) else { return Vec::new() };
    let table = if file.symbols().next().is_some() { file.symbols() } else { file.dynamic_symbols() };
    let copy = |name: object::Result<&[u8]>| program.counted(name.ok()?).ok().map(bounded_name);
    // Stops at a name with no terminator, since each search for one can read the whole table.
    let all = table.filter(|symbol| symbol.kind() != SymbolKind::Section).map_while(|symbol| {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        Some(Symbol {
            name: copy(symbol.name_bytes())?,
            offset: section.as_ref().map_or(0, |section| symbol.address().wrapping_sub(section.address())),
            section: section.map_or(Some(String::new()), |section| copy(section.name_bytes()))?,
            size: symbol.size(),
        })
    });
    let mut symbols: Vec<Symbol> = all.filter(|symbol| !symbol.name.is_empty()).take(MAX_MEMBERS).collect();
    if program.check().is_err() {
        return Vec::new();
    }
    symbols.sort_by(|a, b| (&a.section, a.offset, &a.name).cmp(&(&b.section, b.offset, &b.name)));
    symbols
}

/// The folders in an ELF file's RPATH and RUNPATH.
pub fn library_paths(span: &Span) -> Vec<String> {
    fn read<'a, Elf: FileHeader>(file: &ElfFile<'a, Elf, impl ReadRef<'a>>) -> Vec<String> {
        let Ok(table) = file.elf_dynamic_table() else { return Vec::new() };
        let entries = table.iter().filter(|entry| matches!(entry.tag, elf::DT_RPATH | elf::DT_RUNPATH));
        let lists = entries.map_while(|entry| table.string(entry).ok());
        let folders = lists.flat_map(|list| list.split(|byte| *byte == b':'));
        folders.take(MAX_LIBRARY_PATHS).map(bounded_name).collect()
    }
    let program = ObjectReader::new(span);
    match File::parse(&program) {
        Ok(File::Elf32(file)) => read(&file),
        Ok(File::Elf64(file)) => read(&file),
        _ => Vec::new(),
    }
}
