//! Formats that are a header around one stream: compressed files and Python's bytecode.

use super::{Container, Field, Member, Unreadable, bounded_name, number};
use crate::formats::archive::{self, Span};
use crate::formats::diff::difference::Kind;
use crate::formats::diff::expand::Codec;

pub fn compressed(span: &Span, codec: archive::Codec) -> Result<Container, Unreadable> {
    let mut fields = Vec::new();
    if codec == archive::Codec::Gzip {
        let decoder = flate2::read::GzDecoder::new(span.reader());
        let header = decoder.header().ok_or("its gzip header is damaged")?;
        fields.push(Field::time("time in the gzip header", header.mtime().into()));
        let name = bounded_name(header.filename().unwrap_or_default());
        fields.push(Field::new("file name in the gzip header", Kind::Path, name));
    }
    Ok(Container { fields, members: vec![Member::new(b"", span.clone(), Codec::Framed(codec), Vec::new())] })
}

pub fn pyc(span: &Span) -> Result<Container, Unreadable> {
    let head = span.read(0, 16)?;
    let word = |at| number(&head, at, 4).ok_or("its header is cut short");
    let magic = word(0)? & 0xffff;
    let (time_at, len) = archive::pyc_layout(&head).ok_or("its version is unknown")?;
    let time_at = time_at as usize;
    let mut fields = vec![Field::new("Python's magic number", Kind::Content, magic)];
    if len == 16 && word(4)? & 1 == 1 {
        fields.push(Field::new("hash of the source", Kind::Content, hex::encode(&head[8..])));
    } else {
        fields.push(Field::time("modification time of the source", word(time_at)?));
        if len > 8 {
            fields.push(Field::new("size of the source", Kind::Content, word(time_at + 4)?));
        }
    }
    Ok(Container {
        fields,
        members: vec![Member::new(b"", span.clipped(len, u64::MAX), Codec::Stored, Vec::new())],
    })
}
