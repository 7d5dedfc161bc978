//! The headers, sections and timestamps of ELF and PE programs.

use std::io;
use std::ops::Range;

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile};
use object::{CompressionFormat, File, LittleEndian, Object, ObjectSection, ReadRef, SectionKind, elf, pe};

use crate::formats::archive::container::{Compression, Container, Field, Kind, Member, Role, bounded_name};
use crate::formats::archive::error::check_index;
use crate::formats::archive::{Codec, ObjectReader, Span, le_number};

/// A PE section up to this size is copied to zero its timestamps, which are compared as fields instead.
const MAX_BLANKED: u64 = 64 << 20;
const MAX_LIBRARY_PATHS: usize = 1000;
/// How many segments and dynamic entries are described.
const MAX_ENTRIES: usize = 10_000;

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
    let (fields, mut covered) = (&mut container.fields, Vec::new());
    let mut timestamps = Vec::new();
    match &file {
        File::Elf32(file) => container.members.extend(elf_headers(file, fields, &mut covered)),
        File::Elf64(file) => container.members.extend(elf_headers(file, fields, &mut covered)),
        File::Pe32(file) => timestamps = pe_headers(file, span, fields, &mut covered)?,
        File::Pe64(file) => timestamps = pe_headers(file, span, fields, &mut covered)?,
        _ => {}
    }
    let zeroed = file.sections().filter(|section| section.kind().is_bss());
    let zeroed = zeroed.fold(0, |sum: u64, section| sum.saturating_add(section.size()));
    fields.push(Field::new("size of the zeroed data", Kind::Content, format!("{zeroed:#x}")));
    for section in file.sections() {
        let range = section.compressed_file_range().map_err(io::Error::other)?;
        let compression = match range.format {
            CompressionFormat::None => Compression::Stored,
            CompressionFormat::Zlib => Compression::Zlib,
            CompressionFormat::Zstandard => Compression::Framed(Codec::Zstd),
            _ => Compression::Unknown,
        };
        covered.extend(section.file_range().map(|(start, len)| start..start.saturating_add(len)));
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
        let role = if section.kind() == SectionKind::Text { Role::Code } else { Role::Data };
        let member = Member::new(name, raw, compression, Vec::new());
        container.members.push(Member { role, ..member });
        check_index(container.members.len(), 0)?;
    }
    covered.sort_by_key(|range| range.start);
    let mut end = 0;
    for range in covered.into_iter().chain(std::iter::once(span.len()..span.len())) {
        let gap = span.clipped(end, range.start.saturating_sub(end));
        // One byte over and over is padding.
        if !gap.clipped(1, u64::MAX).same(&gap.clipped(0, gap.len().saturating_sub(1)))? {
            container.members.push(Member::part("(outside the sections)", gap, Role::Data));
        }
        end = end.max(range.end);
    }
    Ok(container)
}

/// What an ELF file's headers ask of the loader: in `fields`, and as lines of text. Adds to `covered` where they lie.
fn elf_headers<'a, Elf: FileHeader>(
    file: &ElfFile<'a, Elf, impl ReadRef<'a>>,
    fields: &mut Vec<Field>,
    covered: &mut Vec<Range<u64>>,
) -> [Member; 2] {
    let (header, endian, segments) = (file.elf_header(), file.endian(), file.elf_program_headers());
    let mut cover = |start: u64, len: usize| covered.push(start..start.saturating_add(len as u64));
    cover(0, size_of::<Elf>());
    cover(header.e_phoff(endian).into(), size_of_val(segments));
    cover(header.e_shoff(endian).into(), file.elf_section_table().len() * size_of::<Elf::SectionHeader>());
    let kind =
        format!("{:?} {:?} {:?}", header.e_type(endian), header.e_ident().os_abi, header.e_flags(endian));
    fields.push(Field::new("type, system and flags", Kind::Content, kind));
    let segment =
        |found: &Elf::ProgramHeader| format!("{:?} {:?}\n", found.p_type(endian), found.p_flags(endian));
    let segments = String::from_iter(segments.iter().take(MAX_ENTRIES).map(segment));
    let table = file.elf_dynamic_table().ok();
    let entries = table.iter().flat_map(|table| {
        table.iter().take(MAX_ENTRIES).map(move |entry| match entry.tag {
            elf::DT_NEEDED | elf::DT_SONAME => {
                format!("{:?} {}\n", entry.tag, bounded_name(table.string(entry).unwrap_or_default()))
            }
            elf::DT_FLAGS | elf::DT_FLAGS_1 => format!("{:?} {:#x}\n", entry.tag, entry.val),
            tag => format!("{tag:?}\n"),
        })
    });
    [("(segments)", segments), ("(dynamic entries)", entries.collect())]
        .map(|(name, lines)| Member::part(name, Span::of_bytes(lines.into_bytes()), Role::Data))
}

/// Adds a PE file's headers to `fields`, and to `covered` where they lie. Returns the offsets of the times that lie in sections.
fn pe_headers<'a, Pe: ImageNtHeaders>(
    file: &PeFile<'a, Pe, impl ReadRef<'a>>,
    span: &Span,
    fields: &mut Vec<Field>,
    covered: &mut Vec<Range<u64>>,
) -> io::Result<Vec<u64>> {
    let headers = file.nt_headers();
    let (header, optional) = (headers.file_header(), headers.optional_header());
    let table = 24 + u64::from(header.size_of_optional_header.get(LittleEndian));
    covered.push(
        0..u64::from(file.dos_header().nt_headers_offset()) + table + 40 * file.section_table().len() as u64,
    );
    if let start @ 1.. = u64::from(header.pointer_to_symbol_table.get(LittleEndian)) {
        let names = start + 18 * u64::from(header.number_of_symbols.get(LittleEndian));
        covered.push(start..names + le_number(&span.read(names, 4)?, 0, 4).unwrap_or(0));
    }
    let flags =
        (header.characteristics.get(LittleEndian), optional.dll_characteristics(), optional.subsystem());
    fields.push(Field::new("flags and subsystem", Kind::Content, format!("{flags:?}")));
    let access =
        file.section_table().iter().map(|section| format!("{:?}", section.characteristics.get(LittleEndian)));
    fields.extend(Field::unless_empty(
        "flags of the sections",
        Kind::Content,
        Vec::from_iter(access).join("\n").as_bytes(),
    ));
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

/// Where an ELF file has the linker's id, and the name and checksum of its debug file. Both are hashes of a file that was never stripped.
pub fn build_ids(span: &Span) -> io::Result<Vec<Range<u64>>> {
    let (program, mut ranges) = (ObjectReader::new(span), Vec::new());
    let Ok(file @ (File::Elf32(_) | File::Elf64(_))) = File::parse(&program) else { return Ok(ranges) };
    let find = |name| file.section_by_name(name)?.file_range().filter(|(_, len)| *len <= 128);
    if let Some((start, len)) = find(".note.gnu.build-id")
        && let id = span.read(start, len)?
        && id.get(12..16) == Some(b"GNU\0")
    {
        ranges.push(start + 16..start + len);
        if let Some((start, len @ 4..)) = find(".gnu_debuglink") {
            // Debian names the debug file after the id, without its first byte.
            let name = hex::encode(id.get(17..).unwrap_or_default());
            let is_named_so =
                span.read(start, name.len() as u64)? == name.as_bytes() && name.len() as u64 <= len;
            ranges.extend(is_named_so.then(|| start..start + name.len() as u64));
            ranges.push(start + len - 4..start + len);
        }
    }
    Ok(ranges)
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
