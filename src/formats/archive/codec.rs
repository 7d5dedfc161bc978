//! Recognising and decompressing gzip, bzip2, xz and zstd.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::{GzDecoder, MultiGzDecoder};
use liblzma::stream::{CONCATENATED, Stream};

/// The most memory that xz may take: twice what `xz -9` needs, and about what zstd allows by default.
const DECODER_MEMORY: u64 = 130 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Codec {
    /// The codec of a file that starts with `head`.
    pub fn of_head(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => is_skippable_frame(head).then_some(Self::Zstd),
        }
    }

    /// Reads every stream in `input`, one after another.
    pub fn decoder<'a>(self, input: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Xz => {
                let stream = Stream::new_stream_decoder(DECODER_MEMORY, CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        })
    }

    /// Reads one stream, and leaves `input` at the byte after it.
    pub fn stream_decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(GzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
            Self::Xz => {
                let stream = Stream::new_stream_decoder(DECODER_MEMORY, 0)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?.single_frame()),
        })
    }
}

/// Whether `head` starts a frame that zstd passes over, and that is there for other readers.
pub fn is_skippable_frame(head: &[u8]) -> bool {
    matches!(head, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// Decompresses a stream by whichever codec its first bytes show; any other stream passes unchanged.
pub fn decompress<'a>(mut reader: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut head = Vec::new();
    reader.by_ref().take(10).read_to_end(&mut head)?;
    let codec = match &head[..] {
        // A plain tar's first name may start with these letters, so the first block's magic must follow.
        [b'B', b'Z', b'h', _, block @ ..] => (block == b"1AY&SY").then_some(Codec::Bzip2),
        head => Codec::of_head(head),
    };
    let whole = BufReader::with_capacity(128 << 10, Cursor::new(head).chain(reader));
    match codec {
        Some(codec) => codec.decoder(whole),
        None => Ok(Box::new(whole)),
    }
}
