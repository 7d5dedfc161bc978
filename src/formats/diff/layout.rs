//! Where the parts of an ELF or PE program lie in memory, and what refers to them.

use std::collections::HashMap;

use object::read::elf::{ElfFile, FileHeader};
use object::{
    Architecture, File, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadRef,
    RelocationTarget, SymbolKind, SymbolScope, elf,
};

use crate::formats::archive::container::bounded_name;
use crate::formats::archive::error::MAX_MEMBERS;
use crate::formats::archive::{ObjectReader, Span};

/// Empty if the program cannot be read, or its names are past the limit on memory.
#[derive(Default)]
pub struct Layout {
    /// The named symbols, by section and then by address. A stripped program has only its exports.
    pub symbols: Vec<Symbol>,
    /// By address.
    sections: Vec<Section>,
    by_name: HashMap<String, usize>,
    /// The address at which a PE file is loaded.
    pub base: u64,
    /// Its code may hold whole addresses.
    pub is_fixed: bool,
    /// Where the loader starts it, and the functions that the loader calls.
    pub entries: Vec<u64>,
    /// `None` if there are more than the limit.
    pub relocations: Option<Vec<Relocation>>,
}

pub struct Symbol {
    pub name: String,
    /// Empty if the symbol is in no section, as with a file's name or an import.
    pub section: String,
    /// From the start of its section.
    pub offset: u64,
    pub size: u64,
    pub traits: Traits,
}

/// What a symbol is to the linker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traits {
    kind: SymbolKind,
    scope: SymbolScope,
    is_weak: bool,
}

pub struct Section {
    pub name: String,
    /// Zero in an object file.
    pub address: u64,
    pub size: u64,
    pub content: Span,
}

/// A byte of a program, or the end of a section.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub section: &'a Section,
    pub offset: u64,
}

pub struct Relocation {
    /// In an object file, the section's name; else `offset` is an address.
    pub section: Option<String>,
    pub offset: u64,
    /// Its type and its symbol.
    pub what: String,
    /// Set if its symbol stands for a section.
    pub target: Option<String>,
    pub addend: i64,
}

impl Symbol {
    /// The one that holds `offset`, among those of one section.
    pub fn at(symbols: &[Self], offset: u64) -> Option<&Self> {
        let before = &symbols[..symbols.partition_point(|symbol| symbol.offset <= offset)];
        before.iter().rev().take(8).find(|symbol| offset - symbol.offset < symbol.size)
    }
}

impl Layout {
    pub fn of(span: &Span) -> Self {
        let program = ObjectReader::new(span);
        let layout = File::parse(&program).ok().and_then(|file| Self::read(&program, &file, span));
        layout.filter(|_| program.check().is_ok()).unwrap_or_default()
    }

    fn read<'a>(program: &'a ObjectReader, file: &File<'a, &'a ObjectReader>, span: &Span) -> Option<Self> {
        let copy = |name: object::Result<&[u8]>| program.counted(name.ok()?).ok().map(bounded_name);
        let section_of =
            |symbol: &object::Symbol<'a, '_, _>| file.section_by_index(symbol.section_index()?).ok();
        let table = if file.symbols().next().is_some() { file.symbols() } else { file.dynamic_symbols() };
        // Stops at a name with no terminator, since each search for one can read the whole table.
        let all = table.filter(|symbol| symbol.kind() != SymbolKind::Section).map_while(|symbol| {
            let section = section_of(&symbol);
            Some(Symbol {
                name: copy(symbol.name_bytes())?,
                offset: section
                    .as_ref()
                    .map_or(0, |section| symbol.address().wrapping_sub(section.address())),
                section: section.map_or(Some(String::new()), |section| copy(section.name_bytes()))?,
                size: symbol.size(),
                traits: Traits { kind: symbol.kind(), scope: symbol.scope(), is_weak: symbol.is_weak() },
            })
        });
        let mut symbols: Vec<Symbol> =
            all.filter(|symbol| !symbol.name.is_empty()).take(MAX_MEMBERS).collect();
        symbols.sort_by(|a, b| (&a.section, a.offset, &a.name).cmp(&(&b.section, b.offset, &b.name)));

        let mut sections = Vec::new();
        for section in file.sections().take(MAX_MEMBERS) {
            let (start, len) = section.file_range().unwrap_or_default();
            let (name, content) = (copy(section.name_bytes())?, span.clipped(start, len));
            sections.push(Section { name, address: section.address(), size: section.size(), content });
        }
        sections.sort_by_key(|section| section.address);

        let describe = |section: Option<String>, (offset, found): (u64, object::Relocation)| {
            let table = if section.is_some() { file.symbol_table() } else { file.dynamic_symbol_table() };
            let symbol = match found.target() {
                RelocationTarget::Symbol(index) => Some(table?.symbol_by_index(index).ok()?),
                _ => None,
            };
            let (name, target) = match symbol {
                Some(symbol) if symbol.kind() == SymbolKind::Section => {
                    let name = copy(section_of(&symbol)?.name_bytes())?;
                    (name.clone(), Some(name))
                }
                Some(symbol) => (copy(symbol.name_bytes())?, None),
                None => (String::new(), None),
            };
            let what = format!("{:?} {name}", found.flags());
            Some(Relocation { section, offset, what, target, addend: found.addend() })
        };
        let in_sections = file.sections().flat_map(|section| {
            let is_kept = |name: &String| !name.starts_with(".debug") && !name.starts_with(".eh_frame");
            let name = copy(section.name_bytes()).filter(is_kept);
            let all = name.is_some().then(|| section.relocations()).into_iter().flatten();
            all.map(move |found| describe(Some(copy(Ok(name.as_ref()?.as_bytes()))?), found))
        });
        let dynamic = file.dynamic_relocations().into_iter().flatten().map(|found| describe(None, found));
        let relocations: Option<Vec<_>> = in_sections.chain(dynamic).take(MAX_MEMBERS).collect();

        let mut entries = match file {
            File::Elf32(file) => called_by_loader(file),
            File::Elf64(file) => called_by_loader(file),
            _ => Vec::new(),
        };
        entries.push(file.entry());
        Some(Self {
            symbols,
            by_name: sections
                .iter()
                .enumerate()
                .map(|(index, section)| (section.name.clone(), index))
                .collect(),
            sections,
            base: file.relative_address_base(),
            is_fixed: file.kind() == ObjectKind::Executable || file.architecture() == Architecture::I386,
            entries,
            relocations: relocations.filter(|all| all.len() < MAX_MEMBERS),
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.by_name.get(name).map(|&index| &self.sections[index])
    }

    pub fn symbols_of(&self, section: &str) -> &[Symbol] {
        let rest = &self.symbols[self.symbols.partition_point(|symbol| symbol.section.as_str() < section)..];
        &rest[..rest.partition_point(|symbol| symbol.section == section)]
    }

    /// What `address` may stand for: one section's end can be the next one's start.
    pub fn locate(&self, address: u64) -> impl Iterator<Item = Place<'_>> {
        let before = &self.sections[..self.sections.partition_point(|section| section.address <= address)];
        let places = before
            .iter()
            .rev()
            .take(3)
            .map(move |section| Place { section, offset: address - section.address });
        places.filter(|place| place.section.address > 0 && place.offset <= place.section.size)
    }
}

fn called_by_loader<'a, Elf: FileHeader>(file: &ElfFile<'a, Elf, impl ReadRef<'a>>) -> Vec<u64> {
    const TAGS: [elf::DynamicTag; 5] =
        [elf::DT_INIT, elf::DT_FINI, elf::DT_INIT_ARRAY, elf::DT_FINI_ARRAY, elf::DT_PREINIT_ARRAY];
    let Ok(table) = file.elf_dynamic_table() else { return Vec::new() };
    table.iter().filter(|entry| TAGS.contains(&entry.tag)).map(|entry| entry.val).collect()
}
