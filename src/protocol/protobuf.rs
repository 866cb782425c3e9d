//! Protobuf's wire format. Messages are read in place, so that memory does not grow with what they hold.

use crate::model::wire::{self, Cursor, Damaged};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    /// No message read here has one.
    Fixed32,
}

/// A message's fields with their numbers, in order. It ends early at damage: [`walk`] tells the difference.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn read(&mut self) -> Result<(u64, Field<'a>), Damaged> {
        // Most fields are short texts or messages with a low number.
        if let [key @ 8..0x80, length @ ..0x80, rest @ ..] = self.0
            && key & 7 == 2
            && let Some((bytes, rest)) = rest.split_at_checked(usize::from(*length))
        {
            self.0 = rest;
            return Ok((u64::from(key >> 3), Field::Bytes(bytes)));
        }
        let mut input = Cursor(std::mem::take(&mut self.0));
        let key = input.uint()?;
        let field = match key & 7 {
            _ if key < 8 => return Err(Damaged("a field has no number")),
            0 => Field::Varint(input.uint()?),
            1 => Field::Fixed64(u64::from_le_bytes(input.array()?)),
            2 => Field::Bytes(input.bytes()?),
            5 => input.take(4).map(|_| Field::Fixed32)?,
            _ => return Err(Damaged("a field has an unknown type")),
        };
        self.0 = input.0;
        Ok((key >> 3, field))
    }

    /// The next text or message with this number.
    #[inline]
    pub fn find_bytes(&mut self, number: u64) -> Option<&'a [u8]> {
        self.find_map(|field| match field {
            (found, Field::Bytes(bytes)) if found == number => Some(bytes),
            _ => None,
        })
    }

    pub fn repeated(mut self, number: u64) -> impl Iterator<Item = &'a [u8]> + Clone {
        std::iter::from_fn(move || self.find_bytes(number))
    }

    /// The value of a text or message that is not repeated.
    pub fn single(self, number: u64) -> &'a [u8] {
        self.repeated(number).last().unwrap_or_default()
    }

    /// The value of a number that is not repeated, as its bits.
    pub fn number(self, number: u64) -> Option<u64> {
        let values = self.filter_map(|field| match field {
            (found, Field::Varint(bits) | Field::Fixed64(bits)) if found == number => Some(bits),
            _ => None,
        });
        values.last()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (u64, Field<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() { None } else { self.read().ok() }
    }
}

/// Visits each field of a message, and fails if the message is damaged.
#[inline(always)]
pub fn walk<'a, E: From<Damaged>>(
    message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let mut fields = Fields(message);
    while !fields.0.is_empty() {
        let (number, field) = fields.read()?;
        visit(number, field)?;
    }
    Ok(())
}

pub fn put(out: &mut Vec<u8>, number: u64, field: Field) {
    match field {
        Field::Varint(value) => {
            wire::put_uint(out, number << 3);
            wire::put_uint(out, value);
        }
        Field::Fixed64(bits) => {
            wire::put_uint(out, number << 3 | 1);
            out.extend_from_slice(&bits.to_le_bytes());
        }
        Field::Bytes(bytes) => {
            wire::put_uint(out, number << 3 | 2);
            wire::put_bytes(out, bytes);
        }
        Field::Fixed32 => {}
    }
}

/// Adds the message that `fill` writes.
pub fn put_message<T>(out: &mut Vec<u8>, number: u64, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    wire::put_uint(out, number << 3 | 2);
    let start = out.len();
    let filled = fill(out);
    let length = out.len() - start;
    wire::put_uint(out, length as u64);
    let prefix = out.len() - start - length;
    out[start..].rotate_right(prefix);
    filled
}

#[cfg(test)]
pub fn message(fields: &[(u64, Field)]) -> Vec<u8> {
    let mut out = Vec::new();
    fields.iter().for_each(|&(number, field)| put(&mut out, number, field));
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_format_is_the_published_one() {
        let (mut bytes, long) = (message(&[(1, Field::Varint(150)), (2, Field::Bytes(b"hi"))]), [7; 300]);
        assert_eq!(bytes, b"\x08\x96\x01\x12\x02hi");
        put_message(&mut bytes, 16, |out| out.extend(long));
        assert_eq!(bytes[7..12], [0x82, 0x01, 0xac, 0x02, 7]);
        bytes.extend(b"\x1d1234\x21\x01\0\0\0\0\0\0\0");
        let (numbers, fields): (Vec<_>, Vec<_>) = Fields(&bytes).unzip();
        assert_eq!(numbers, [1, 2, 16, 3, 4]);
        let expected =
            [Field::Varint(150), Field::Bytes(b"hi"), Field::Bytes(&long), Field::Fixed32, Field::Fixed64(1)];
        assert_eq!(fields, expected);
    }

    #[test]
    fn damage_is_told_from_the_end() {
        for bytes in [&b"\x0a\x05abc"[..], b"\x08", b"\x08\x80", b"\x0b", b"\x02\x00", b"\x09\x01"] {
            assert!(walk::<Damaged>(bytes, |_, _| Ok(())).is_err(), "{bytes:?}");
            assert_eq!(Fields(bytes).count(), 0);
        }
    }
}
