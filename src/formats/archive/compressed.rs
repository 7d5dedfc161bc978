//! gzip, bzip2, xz and zstd around one file.
//!
//! An archive inside is always compressed anew, even if it was normal already: the step's
//! compressor may have split it by the number of cores. Ours use one thread and fixed settings.

use std::io::{self, BufRead, Seek, Write};

use flate2::bufread::GzDecoder;
use flate2::write::DeflateEncoder;
use liblzma::stream::{Check, Stream};

use super::container::{Compression, Container, Field, Kind, Member, bounded_name};
use super::cpio::initramfs;
use super::error::{check_index, damaged, unsupported};
use super::handler::{Content, Handler, Input, Pass, Visit};
use super::padding::{Padding, TAR_RECORD};
use super::{Codec, ExpansionBudget, Span, Spool, tar};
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
            let others = [("gzip comment", header.comment()), ("gzip extra field", header.extra())];
            fields.extend(
                others.iter().filter_map(|(name, bytes)| Field::unless_empty(name, Kind::Content, (*bytes)?)),
            );
        }
        let payload = Member::new(b"", input.clone(), Compression::Framed(*self), Vec::new());
        Ok(Container::new(fields, vec![payload]))
    }

    fn normalize(&self, pass: &mut dyn Pass, file: Input) -> io::Result<Span> {
        let input = file.content;
        if *self == Self::Gzip {
            return normalize_gzip(pass, input);
        }
        // The other codecs hold no time, so only an archive inside gives a reason to rewrite the file.
        let mut reader = input.buffered();
        let first =
            pass.extract_if_known(b"", &mut pass.budget().metered(self.stream_decoder(&mut reader)?))?;
        if let Some(archive) = first {
            if let Some(padding) = padding_after(input, reader.stream_position()?)? {
                return recompress(pass, *self, &archive, input, b"", padding);
            }
            if let Some(normal) = initramfs::normalize(pass, input, &archive)? {
                return Ok(normal);
            }
        }
        let all = pass.extract_if_known(b"", &mut pass.budget().metered(self.decoder(input.buffered())?))?;
        let Some(archive) = all else { return Ok(input.clone()) };
        // A seek table, in a skippable frame or in another file, holds the offsets of the frames.
        if *self == Self::Zstd {
            return Err(unsupported("it has skippable frames or several frames, which a reader may seek by"));
        }
        // Parallel compressors split an archive into several streams.
        recompress(pass, *self, &archive, input, b"", Padding::None)
    }

    fn search(&self, input: &Span, budget: &ExpansionBudget, visit: &mut Visit) -> io::Result<()> {
        visit(Content::Payload(Box::new(budget.metered(self.decoder(input.buffered())?))))
    }
}

/// The padding after a stream that ends at `end`. `None` if other data follows.
fn padding_after(input: &Span, end: u64) -> io::Result<Option<Padding>> {
    // Some tars pad what they have compressed.
    let padding = if end == input.len() { Padding::None } else { Padding::of(end, input.len(), TAR_RECORD) };
    Ok(input.from(end)?.is_zeros()?.then_some(padding))
}

/// The normal form of `archive`, compressed. Only gzip takes a `header`.
fn recompress(
    pass: &mut dyn Pass,
    codec: Codec,
    archive: &Span,
    original: &Span,
    header: &[u8],
    padding: Padding,
) -> io::Result<Span> {
    let mut out = pass.budget().spool();
    out.write_all(header)?;
    compress(codec, &pass.payload(archive)?, original, &mut out)?;
    padding.write(&mut out)?;
    out.finish()
}

/// Appends `content` to `out`, compressed. For gzip, `out` must already hold the header.
fn compress(codec: Codec, content: &Span, original: &Span, out: &mut Spool) -> io::Result<()> {
    match codec {
        Codec::Gzip => {
            deflate(content, out)?;
            out.write_all(&content.crc32()?.to_le_bytes())?;
            out.write_all(&(content.len() as u32).to_le_bytes())?;
        }
        Codec::Bzip2 => {
            let mut encoder = bzip2::write::BzEncoder::new(out, bzip2::Compression::new(BZIP2_LEVEL));
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Xz => {
            // Small decoders, the kernel's among them, know no check but CRC-32.
            let check = if original.bytes(7, 1)?[0] <= 1 { Check::Crc32 } else { Check::Crc64 };
            let stream = Stream::new_easy_encoder(XZ_PRESET, check)?;
            let mut encoder = liblzma::write::XzEncoder::new_stream(out, stream);
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Zstd => {
            let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.set_pledged_src_size(Some(content.len()))?;
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
    }
    Ok(())
}

pub fn deflate(content: &Span, out: &mut Spool) -> io::Result<()> {
    let mut encoder = DeflateEncoder::new(out, flate2::Compression::new(DEFLATE_LEVEL));
    content.copy_to(&mut encoder)?;
    encoder.finish().map(drop)
}

fn normalize_gzip(pass: &mut dyn Pass, input: &Span) -> io::Result<Span> {
    let mut reader = input.buffered();
    let (mut headers, mut header_bytes, mut is_alpine_package) = (Vec::new(), 0, false);
    while reader.fill_buf()?.first() == Some(&0x1f) {
        let at = reader.stream_position()?;
        let mut decoder = GzDecoder::new(&mut reader);
        let mut payload = pass.budget().metered(&mut decoder);
        let archive = if at == 0 { pass.extract_if_known(b"", &mut payload)? } else { None };
        io::copy(&mut payload, &mut io::sink())?;
        let fields = decoder.header().expect("the data after it was read");
        let texts = [fields.filename(), fields.comment()].into_iter().flatten().map(|text| text.len() + 1);
        let crc = if input.bytes(at + FLAGS as u64, 1)?[0] & HAS_HEADER_CRC == 0 { 0 } else { 2 };
        let len = 10 + fields.extra().map_or(0, |extra| 2 + extra.len()) + texts.sum::<usize>() + crc;
        header_bytes += len as u64;
        check_index(headers.len() + 1, header_bytes)?;
        let mut header = input.bytes(at, len as u64)?;
        pass.note(Change::Times, header[TIME] != [0; 4]);

        // With several streams or an extra field, an index may point into the compressed bytes, so those
        // are kept and only the times are cleared.
        if let Some(archive) = archive.filter(|_| header[FLAGS] & HAS_EXTRA == 0) {
            if let Some(padding) = padding_after(input, reader.stream_position()?)? {
                header[LEVEL_HINT] = 0;
                clear_time(&mut header);
                return recompress(pass, Codec::Gzip, &archive, input, &header, padding);
            }
            if let Some(normal) = initramfs::normalize(pass, input, &archive)? {
                return Ok(normal);
            }
            is_alpine_package = tar::is_alpine_package(&archive)?;
        }
        headers.push((at, header));
    }
    if !input.from(reader.stream_position()?)?.is_zeros()? {
        return Err(damaged("other data follows it"));
    }
    headers.retain(|(_, header)| header[TIME] != [0; 4]);
    if is_alpine_package && !headers.is_empty() {
        return Err(unsupported("each of its streams signs the next, or holds its checksum"));
    }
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
