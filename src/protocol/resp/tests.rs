use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

type Command = Vec<Vec<u8>>;

/// What is framed when `input` arrives in pieces of `piece` bytes.
fn frame(input: &[u8], piece: usize) -> (Vec<Command>, Result<(), FrameError>) {
    let mut framer = Framer::new(1000);
    let mut commands = Vec::new();
    for bytes in input.chunks(piece) {
        framer.input.extend_from_slice(bytes);
        let outcome = framer.frame();
        commands.extend(framer.commands().map(|words| words.map(Vec::from).collect::<Command>()));
        if outcome.is_err() {
            return (commands, outcome);
        }
        framer.consume();
    }
    (commands, Ok(()))
}

fn encode(commands: &[Command]) -> Vec<u8> {
    let mut encoded = Reply::default();
    commands.iter().for_each(|words| encoded.array_of_bulks(words));
    encoded.bytes
}

fn any_commands() -> impl Strategy<Value = Vec<Command>> {
    let byte = prop::sample::select(b"a1*$\r\n \0\xff".to_vec());
    prop::collection::vec(prop::collection::vec(prop::collection::vec(byte, 0..12), 1..6), 1..5)
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn commands_come_out_as_they_went_in_however_they_are_split(commands in any_commands(), piece in 1..40_usize) {
        prop_assert_eq!(frame(&encode(&commands), piece), (commands, Ok(())));
    }

    #[test]
    fn damaged_input_is_framed_alike_however_it_is_split(
        commands in any_commands(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::option::of(any::<u8>())), 1..4),
        piece in 1..40_usize,
    ) {
        let mut input = encode(&commands);
        for (index, byte) in damage {
            let at = index.index(input.len());
            input.splice(at..=at, byte);
        }
        prop_assert_eq!(frame(&input, piece), frame(&input, input.len()));
    }
}

#[test]
fn a_line_of_words_is_a_command_and_an_empty_one_is_skipped() {
    let expected = vec![vec![b"PING".to_vec()], vec![b"TS.GET".to_vec(), b"a".to_vec()]];
    assert_eq!(frame(b"PING\r\n\r\n*0\r\n  TS.GET \t a\n", 3), (expected, Ok(())));
}

#[test]
fn a_bad_or_oversized_frame_fails_before_its_body_arrives() {
    let check = |input: &[u8], error| assert_eq!(frame(input, 1).1, Err(error), "{}", input.escape_ascii());
    let too_long = FrameError::LongCommand(bytesize::ByteSize(1000));
    check(b"*-", FrameError::Count);
    check(b"*99999999999", FrameError::Count);
    check(b"*1000\r\n", too_long);
    check(b"*1\r\n$999\r\n", too_long);
    check(b"*1\r\n$65537\r\n", FrameError::LongWord);
    check(b"*1\r\n$\r", FrameError::Length);
    check(b"*1\r\n*", FrameError::NotBulk(b'*'));
    check(b"*1\r\n$1\r\nabc", FrameError::Unterminated);
    check(b"\x16", FrameError::Inline);
    check(b"TS.GET \"", FrameError::Inline);
    check(&[b'a'; 65537], FrameError::LongWord);
    check(b"POST /x HTTP/1.1\r\n", FrameError::Http);
}

#[test]
fn doubles_are_spelled_for_their_version() {
    let spell = |version| {
        let mut reply = Reply::new(version);
        [100.0, -2.5, 0.0, 0.001, 1e300, f64::NAN, f64::NEG_INFINITY].into_iter().for_each(|x| reply.double(x));
        String::from_utf8(reply.bytes).unwrap().replace("\r\n", " ")
    };
    assert_eq!(spell(Version::Two), "+100 +-2.5 +0 +1E-3 +1E300 +NaN +-inf ");
    assert_eq!(spell(Version::Three), ",100 ,-2.5 ,0 ,0.001 ,1e300 ,nan ,-inf ");
}

#[test]
fn an_error_stays_one_line() {
    let mut reply = Reply::default();
    reply.error(&"ERR a\r\n+OK");
    assert_eq!(reply.bytes, b"-ERR a  +OK\r\n");
}
