//! The members of zip, tar and ar archives, with the fields of their headers.

use super::{Container, Field, Member, Unreadable, bounded_name, number};
use crate::formats::archive::Codec::{Bzip2, Xz, Zstd};
use crate::formats::archive::{Span, ar, tar, zip};
use crate::formats::diff::difference::Kind;
use crate::formats::diff::expand::Codec;

const MTIME: &str = "modification time";

pub fn zip(span: &Span) -> Result<Container, Unreadable> {
    let archive = zip::list(span)?;
    let comment = |text: &[u8]| Field::new("comment", Kind::Content, bounded_name(text));
    let members = archive.entries.into_iter().map(|entry| {
        let mut fields = vec![comment(&entry.comment)];
        fields.extend(
            entry.local_time().map(|time| Field::new(MTIME, Kind::Timestamp, time.strftime("%F %T"))),
        );
        fields.extend(entry.mode().map(|mode| Field::mode(mode & 0o7777)));
        fields.extend(zip_extras(&entry.local_extra));
        let codec = match entry.method {
            _ if entry.is_encrypted() => Codec::Unknown,
            zip::STORED => Codec::Stored,
            zip::DEFLATED => Codec::Deflate,
            12 => Codec::Framed(Bzip2),
            93 => Codec::Framed(Zstd),
            95 => Codec::Framed(Xz),
            _ => Codec::Unknown,
        };
        Member::new(&entry.name, entry.data, codec, fields)
    });
    Ok(Container { fields: vec![comment(&archive.comment)], members: members.collect() })
}

/// The times and owners in a local header's extra data, from the first record of each sort.
fn zip_extras(extra: &[u8]) -> Vec<Field> {
    let data = |wanted| zip::fields(extra).find(|(id, _)| *id == wanted).map(|(_, record)| &record[4..]);
    let times = [(1, "Unix modification time"), (5, "access time"), (9, "creation time")];
    let times = times.iter().filter_map(|(at, name)| Some(Field::time(name, number(data(0x5455)?, *at, 4)?)));
    let others = data(0x000a)
        .or(data(0x5855))
        .map(|data| Field::new("extra times", Kind::Timestamp, hex::encode(data)));
    let owner = data(0x7875).and_then(|data| owner_field(number(data, 2, 4), number(data, 7, 4)));
    times.chain(others).chain(owner).collect()
}

pub fn tar(span: &Span) -> Result<Container, Unreadable> {
    let members = tar::list(span)?.entries.into_iter().map(|entry| {
        let header = entry.blocks.bytes(0, tar::BLOCK)?;
        let [user, group] = [tar::USER, tar::GROUP].map(|name| bounded_name(tar::text(&header[name])));
        let mut fields = vec![
            Field::new("type", Kind::Content, entry.kind.escape_ascii()),
            Field::new("owner's name", Kind::Permissions, format!("{user}:{group}")),
            Field::new("link target", Kind::Path, bounded_name(&entry.target)),
        ];
        fields.extend(tar::number(&header[tar::TIME]).map(|time| Field::time(MTIME, time)));
        fields.extend(tar::number(&header[tar::MODE]).map(Field::mode));
        fields.extend(owner_field(tar::number(&header[tar::UID]), tar::number(&header[tar::GID])));
        for (key, name) in
            [("mtime", "exact modification time"), ("atime", "access time"), ("ctime", "change time")]
        {
            let time = tar::value(&entry.records, key);
            fields.extend(time.map(|time| Field::new(name, Kind::Timestamp, bounded_name(time))));
        }
        Ok(Member::new(&entry.name, entry.content, Codec::Stored, fields))
    });
    Ok(Container { fields: Vec::new(), members: members.collect::<Result<_, Unreadable>>()? })
}

pub fn ar(span: &Span) -> Result<Container, Unreadable> {
    let mut container = Container::default();
    for member in ar::read(span)? {
        let number = |field, radix| ar::number(&member.header[field], radix).ok();
        let time = number(ar::TIME, 10);
        // The tables follow from the members, but the symbol index has a time of its own.
        if member.is_symbol_table() {
            container.fields = Vec::from_iter(time.map(|time| Field::time("time of the symbol index", time)));
        } else if member.name != b"//" {
            let mut fields = Vec::from_iter(time.map(|time| Field::time(MTIME, time)));
            fields.extend(number(ar::MODE, 8).map(Field::mode));
            fields.extend(owner_field(number(ar::OWNER, 10), number(ar::GROUP, 10)));
            container.members.push(Member::new(&member.name, member.content, Codec::Stored, fields));
        }
    }
    Ok(container)
}

fn owner_field(uid: Option<u64>, gid: Option<u64>) -> Option<Field> {
    Some(Field::new("owner", Kind::Permissions, format!("{}:{}", uid?, gid?)))
}
