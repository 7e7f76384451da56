//! Compressed bodies. Only gzip is asked for, but hosts also read a deflate that comes unasked.

use std::io::{self, Write};
use std::mem::take;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use mcp_conform_suite::http::GZIP;

pub enum Unpacker {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Unpacker {
    pub fn of(encoding: &str) -> Option<Self> {
        match encoding {
            GZIP => Some(Self::Gzip(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Some(Self::Deflate(ZlibDecoder::new(Vec::new()))),
            _ => None,
        }
    }

    pub fn unpack(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let feed =
            |decoder: &mut dyn Write| decoder.write_all(bytes).and_then(|()| decoder.flush());
        match self {
            Self::Gzip(decoder) => feed(decoder).map(|()| take(decoder.get_mut())),
            Self::Deflate(decoder) => feed(decoder).map(|()| take(decoder.get_mut())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};
    use mcp_conform_suite::http::{CONTENT_ENCODING, Headers, Response};

    use super::*;

    #[test]
    fn a_body_is_unpacked_piece_by_piece_under_each_name() {
        let (body, level) = (&b"{\"jsonrpc\":\"2.0\"}"[..], Compression::default());
        let (mut gzip, mut deflate) = (Vec::new(), Vec::new());
        GzEncoder::new(body, level).read_to_end(&mut gzip).unwrap();
        ZlibEncoder::new(body, level).read_to_end(&mut deflate).unwrap();
        for (name, packed) in [("GZip", &gzip), ("x-gzip", &gzip), ("deflate", &deflate)] {
            let headers = Headers(vec![(CONTENT_ENCODING.into(), name.into())]);
            let encoding = Response { status: 200, headers }.encoding().unwrap();
            let mut unpacker = Unpacker::of(&encoding).unwrap();
            let pieces = packed.chunks(5).flat_map(|piece| unpacker.unpack(piece).unwrap());
            assert_eq!(Vec::from_iter(pieces), body);
        }
    }
}
