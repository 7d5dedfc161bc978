//! gzip, bzip2, xz and zstd around one file.
//!
//! An archive inside is always compressed anew, even if it was normal already: the step's
//! compressor may have split it by the number of cores. Ours use one thread and fixed settings.

use std::io::{self, BufRead, Seek, Write};

use flate2::bufread::GzDecoder;
use flate2::write::DeflateEncoder;
use liblzma::stream::{Check, Stream};

use super::container::{Compression, Container, Field, Kind, Member, bounded_name};
use super::error::{check_index, damaged};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::{Codec, ExpansionBudget, Span, Spool};
use crate::model::normalized::Change;

const DEFLATE_LEVEL: u32 = 6;
const BZIP2_LEVEL: u32 = 9;
const XZ_PRESET: u32 = 6;
const ZSTD_LEVEL: i32 = 9;

// In a gzip header.
const HAS_HEADER_CRC: u8 = 2;
const HAS_EXTRA: u8 = 4;
const FLAGS: usize = 3;
const TIME: std::ops::Range<usize> = 4..8;
const LEVEL_HINT: usize = 8;

impl Handler for Codec {
    fn recognizes(&self, _: &[u8], head: &[u8]) -> bool {
        Self::of_head(head) == Some(*self)
    }

    fn describe(&self, input: &Span) -> io::Result<Container> {
        let mut fields = Vec::new();
        if *self == Self::Gzip {
            let decoder = flate2::read::GzDecoder::new(input.reader());
            let header = decoder.header().ok_or_else(|| damaged("its gzip header is damaged"))?;
            fields.push(Field::time("time in the gzip header", header.mtime().into()));
            let name = bounded_name(header.filename().unwrap_or_default());
            fields.push(Field::new("file name in the gzip header", Kind::Path, name));
        }
        let payload = Member::new(b"", input.clone(), Compression::Framed(*self), Vec::new());
        Ok(Container { fields, members: vec![payload] })
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let input = file.content;
        if *self == Self::Gzip {
            return normalize_gzip(pass, input);
        }
        // The other codecs hold no time, so only an archive inside gives a reason to rewrite the file.
        let archive =
            pass.extract_if_known(b"", &mut pass.budget().metered(self.decoder(input.buffered())?))?;
        let Some(archive) = archive else { return Ok(input.clone()) };
        compress(*self, &pass.payload(&archive)?, input, pass.budget().spool())
    }

    fn search(&self, input: &Span, budget: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        visit(Content::Payload(Box::new(budget.metered(self.decoder(input.buffered())?))))
    }
}

/// Appends `content` to `out`, compressed. For gzip, `out` must already hold the header.
fn compress(codec: Codec, content: &Span, original: &Span, mut out: Spool) -> io::Result<Span> {
    match codec {
        Codec::Gzip => {
            deflate(content, &mut out)?;
            out.write_all(&crc32(content)?.to_le_bytes())?;
            out.write_all(&(content.len() as u32).to_le_bytes())?;
        }
        Codec::Bzip2 => {
            let mut encoder = bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::new(BZIP2_LEVEL));
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Xz => {
            // Small decoders, the kernel's among them, know no check but CRC-32.
            let check = if original.bytes(7, 1)?[0] <= 1 { Check::Crc32 } else { Check::Crc64 };
            let stream = Stream::new_easy_encoder(XZ_PRESET, check)?;
            let mut encoder = liblzma::write::XzEncoder::new_stream(&mut out, stream);
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Zstd => {
            let mut encoder = zstd::Encoder::new(&mut out, ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.set_pledged_src_size(Some(content.len()))?;
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
    }
    out.finish()
}

pub fn deflate(content: &Span, out: &mut Spool) -> io::Result<()> {
    let mut encoder = DeflateEncoder::new(out, flate2::Compression::new(DEFLATE_LEVEL));
    content.copy_to(&mut encoder)?;
    encoder.finish().map(drop)
}

pub fn crc32(content: &Span) -> io::Result<u32> {
    let mut writer = flate2::CrcWriter::new(io::sink());
    content.copy_to(&mut writer)?;
    Ok(writer.crc().sum())
}

fn normalize_gzip(pass: &mut dyn Pass, input: &Span) -> io::Result<Span> {
    let mut reader = input.buffered();
    let (mut headers, mut header_bytes, mut archive) = (Vec::new(), 0, None);
    while reader.fill_buf()?.first() == Some(&0x1f) {
        let at = reader.stream_position()?;
        let mut decoder = GzDecoder::new(&mut reader);
        let mut payload = pass.budget().metered(&mut decoder);
        if at == 0 {
            archive = pass.extract_if_known(b"", &mut payload)?;
        }
        io::copy(&mut payload, &mut io::sink())?;
        let fields = decoder.header().expect("the data after it was read");
        let texts = [fields.filename(), fields.comment()].into_iter().flatten().map(|text| text.len() + 1);
        let crc = if input.bytes(at + FLAGS as u64, 1)?[0] & HAS_HEADER_CRC == 0 { 0 } else { 2 };
        let len = 10 + fields.extra().map_or(0, |extra| 2 + extra.len()) + texts.sum::<usize>() + crc;
        header_bytes += len as u64;
        check_index(headers.len() + 1, header_bytes)?;
        headers.push((at, input.bytes(at, len as u64)?));
    }
    // Some tars pad their output to a whole block.
    if !input.from(reader.stream_position()?)?.is_zeros()? {
        return Err(damaged("other data follows it"));
    }
    pass.note(Change::Times, headers.iter().any(|(_, header)| header[TIME] != [0; 4]));

    // With several streams or an extra field, an index may point into the compressed bytes, so those
    // are kept and only the times are cleared.
    if let (Some(content), [(_, header)]) = (archive, &mut headers[..])
        && header[FLAGS] & HAS_EXTRA == 0
    {
        let content = pass.payload(&content)?;
        header[LEVEL_HINT] = 0;
        clear_time(header);
        let mut out = pass.budget().spool();
        out.write_all(header)?;
        return compress(Codec::Gzip, &content, input, out);
    }
    headers.retain(|(_, header)| header[TIME] != [0; 4]);
    headers.iter_mut().for_each(|(_, header)| clear_time(header));
    pass.budget().patched(input, &headers)
}

/// Sets a gzip header's time to zero, which means no time, as after `gzip -n`.
fn clear_time(header: &mut [u8]) {
    header[TIME].fill(0);
    if header[FLAGS] & HAS_HEADER_CRC != 0 {
        let (fields, crc) = header.split_at_mut(header.len() - 2);
        crc.copy_from_slice(&crc32fast::hash(fields).to_le_bytes()[..2]);
    }
}
