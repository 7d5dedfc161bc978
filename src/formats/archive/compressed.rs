//! gzip, bzip2, xz and zstd around one file.
//!
//! An archive inside is always compressed anew, even if it was normal already: the step's
//! compressor may have cut it up by the number of cores. Ours use one thread and fixed settings.

use std::io::{self, BufRead, Read, Seek, Write};

use flate2::bufread::GzDecoder;
use flate2::write::DeflateEncoder;
use liblzma::stream::{Check, Stream};

use super::Change;
use super::pass::Pass;
use crate::formats::archive::halt::damaged;
use crate::formats::archive::{Codec, ExpansionBudget, Format, Span, Spool, check_index};

const DEFLATE_LEVEL: u32 = 6;
const BZIP2_LEVEL: u32 = 9;
const XZ_PRESET: u32 = 6;
const ZSTD_LEVEL: i32 = 9;

pub fn decode(room: &ExpansionBudget, input: &Span, codec: Codec) -> io::Result<impl Read + use<>> {
    Ok(room.metered(codec.decoder(input.buffered())?))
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

pub fn normalize(pass: &mut Pass, input: &Span, codec: Codec) -> io::Result<Span> {
    let mut out = pass.room.spool();
    match codec {
        Codec::Gzip => return gzip(pass, input),
        Codec::Bzip2 => {
            let Some(content) = normal_payload(pass, input, codec)? else { return Ok(input.clone()) };
            let mut encoder = bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::new(BZIP2_LEVEL));
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Xz => {
            let Some(content) = normal_payload(pass, input, codec)? else { return Ok(input.clone()) };
            // Small decoders, the kernel's among them, know no check but CRC-32.
            let check = if input.bytes(7, 1)?[0] <= 1 { Check::Crc32 } else { Check::Crc64 };
            let stream = Stream::new_easy_encoder(XZ_PRESET, check)?;
            let mut encoder = liblzma::write::XzEncoder::new_stream(&mut out, stream);
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        Codec::Zstd => {
            let Some(content) = normal_payload(pass, input, codec)? else { return Ok(input.clone()) };
            let mut encoder = zstd::Encoder::new(&mut out, ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.set_pledged_src_size(Some(content.len()))?;
            content.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
    }
    out.finish()
}

/// `None` if what is inside is no archive. These three formats hold no time of their own.
fn normal_payload(pass: &mut Pass, input: &Span, codec: Codec) -> io::Result<Option<Span>> {
    let (format, payload) = Format::of_stream(b"", decode(&pass.room, input, codec)?)?;
    let Some(format) = format else { return Ok(None) };
    let content = pass.room.keep(payload)?;
    pass.payload(format, &content).map(Some)
}

const HAS_HEADER_CRC: u8 = 2;
const HAS_EXTRA: u8 = 4;
const FLAGS: usize = 3;
const TIME: std::ops::Range<usize> = 4..8;
const LEVEL_HINT: usize = 8;

fn gzip(pass: &mut Pass, input: &Span) -> io::Result<Span> {
    let mut reader = input.buffered();
    let (mut headers, mut header_bytes, mut archive) = (Vec::new(), 0, None);
    while reader.fill_buf()?.first() == Some(&0x1f) {
        let at = reader.stream_position()?;
        let mut decoder = GzDecoder::new(&mut reader);
        let (format, mut payload) = Format::of_stream(b"", pass.room.metered(&mut decoder))?;
        match format {
            Some(format) if at == 0 => archive = Some((format, pass.room.keep(payload)?)),
            _ => io::copy(&mut payload, &mut io::sink()).map(|_| drop(payload))?,
        }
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
        return damaged("other data follows it");
    }
    pass.note(Change::Times, headers.iter().any(|(_, header)| header[TIME] != [0; 4]));

    // Where there are several streams or an extra field, something may index the compressed bytes.
    if let (Some((format, content)), [(_, header)]) = (archive, &mut headers[..])
        && header[FLAGS] & HAS_EXTRA == 0
    {
        let content = pass.payload(format, &content)?;
        header[LEVEL_HINT] = 0;
        clear_time(header);
        let mut out = pass.room.spool();
        out.write_all(header)?;
        deflate(&content, &mut out)?;
        out.write_all(&crc32(&content)?.to_le_bytes())?;
        out.write_all(&(content.len() as u32).to_le_bytes())?;
        return out.finish();
    }
    headers.retain(|(_, header)| header[TIME] != [0; 4]);
    headers.iter_mut().for_each(|(_, header)| clear_time(header));
    pass.room.patched(input, &headers)
}

/// Zero means that there is none, as after `gzip -n`.
fn clear_time(header: &mut [u8]) {
    header[TIME].fill(0);
    if header[FLAGS] & HAS_HEADER_CRC != 0 {
        let (fields, crc) = header.split_at_mut(header.len() - 2);
        crc.copy_from_slice(&crc32fast::hash(fields).to_le_bytes()[..2]);
    }
}
