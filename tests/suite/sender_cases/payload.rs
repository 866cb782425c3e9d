//! What a step sends: its `body` as text, its `json` or its `protobuf`, passed through each name in `encode`.
//!
//! A protobuf message is a list of `[field number, value]`. A value is text, an integer, a float, a message, or
//! `{"varint": text}`.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Map, Value};

use crate::rig::protobuf::{nested, number, snappy, varint};

pub fn of(step: &Value) -> Option<Vec<u8>> {
    let text = || Some(step["body"].as_str()?.into());
    let json = || Some(step.get("json")?.to_string().into());
    let bytes = step.get("protobuf").map(message).or_else(json).or_else(text)?;
    Some(step["encode"].as_array().into_iter().flatten().fold(bytes, encode))
}

fn encode(bytes: Vec<u8>, encoding: &Value) -> Vec<u8> {
    match encoding.as_str().unwrap() {
        "snappy" => snappy(bytes),
        "delimited" => [varint(bytes.len() as u64), bytes].concat(),
        "deflate" => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&bytes).unwrap();
            encoder.finish().unwrap()
        }
        unknown => panic!("there is no encoding {unknown}"),
    }
}

fn message(fields: &Value) -> Vec<u8> {
    const FIXED_64: u8 = 1;
    let encode_field = |pair: &Value| {
        let field = pair[0].as_u64().unwrap() as u8;
        match &pair[1] {
            Value::String(text) => nested(field, text),
            inner @ Value::Array(_) => nested(field, message(inner)),
            Value::Number(float) if float.is_f64() => {
                [&[field << 3 | FIXED_64][..], &float.as_f64().unwrap().to_le_bytes()].concat()
            }
            Value::Number(integer) => number(field, integer.as_i64().unwrap()),
            spelled => number(field, spelled["varint"].as_str().unwrap().parse().unwrap()),
        }
    };
    fields.as_array().unwrap().iter().flat_map(encode_field).collect()
}

/// A message of only integers and texts, as an object whose keys are the field numbers.
pub fn decode(mut bytes: &[u8]) -> Value {
    let mut fields = Map::new();
    while !bytes.is_empty() {
        let key = take_varint(&mut bytes);
        let number = take_varint(&mut bytes);
        let value = match key & 7 {
            0 => number.into(),
            _ => String::from_utf8_lossy(bytes.split_off(..number as usize).unwrap()).into(),
        };
        fields.insert((key >> 3).to_string(), value);
    }
    fields.into()
}

fn take_varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|&byte| byte < 128).unwrap() + 1;
    bytes.split_off(..length).unwrap().iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 127))
}
