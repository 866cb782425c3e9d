use super::*;
use crate::model::{Batch, limits};
use crate::testing::{Sample, samples};

pub struct Imported {
    pub points: Vec<Sample>,
    pub summary: FileSummary,
}

impl Imported {
    /// The points, without their lines, of a file that had no fault.
    #[track_caller]
    pub fn clean(self) -> Vec<Sample> {
        assert!(self.summary.refused == 0 && self.summary.stopped.is_none(), "{:?}", self.summary);
        self.points.into_iter().map(|point| Sample { position: 0, ..point }).collect()
    }

    fn refused_lines(&self) -> Vec<u32> {
        self.summary.errors.iter().map(|error| error.line).collect()
    }
}

impl Destination for Vec<Sample> {
    fn deliver(&mut self, batch: &Batch, summary: &mut FileSummary) -> Result<(), StopReason> {
        self.extend(samples(batch));
        summary.accepted += batch.len();
        Ok(())
    }
}

pub fn import_text(text: &[u8], read_options: &ReadOptions) -> Imported {
    let mut points = Vec::new();
    let mut summary = FileSummary::default();
    let stop =
        import(Path::new("-"), Text::new(text).unwrap(), read_options, Sink::new(&mut points, &mut summary)).err();
    Imported { points, summary: FileSummary { stopped: stop.map(|stop| stop.to_string()), ..summary } }
}

fn read(text: impl AsRef<[u8]>) -> Imported {
    import_text(text.as_ref(), &ReadOptions::default())
}

#[test]
fn the_format_shows_in_the_content() {
    let expected = read("m,host=a value=1.5 5").clean();
    for text in [
        "# DDL\nCREATE DATABASE d WITH NAME autogen\n# DML\n# CONTEXT-DATABASE:d\nm,host=a value=1.5 5\n",
        r#" [{"metric":"m","host":"a","value":1.5,"timestamp":5}]"#,
        "metric,host,value,time\nm,a,1.5,5",
    ] {
        assert_eq!(read(text).clean(), expected, "{text}");
    }
    assert_eq!(read("\n# nothing\n").clean(), []);
    assert!(read("PK\x03\x04").summary.stopped.unwrap().contains("workbook"));
    assert!(read("time,v\n5,1").summary.stopped.unwrap().contains("--metric"));
}

#[test]
fn points_without_a_time_get_one_each() {
    let Imported { points, summary } = read("m n=1i\nm n=2i");
    assert!(summary.untimed == 2 && points[0].time.unwrap() < points[1].time.unwrap());
}

#[test]
fn lines_keep_their_numbers_across_windows() {
    let point = format!("m s=\"{}\n\" 5\n", "x".repeat(1000));
    let count = 2 * lines::WINDOW as u32 / 1000;
    let points = point.repeat(count as usize);
    let overlong = "y".repeat(2 * lines::WINDOW);
    let imported = read(format!("{points}{overlong}\nbad\n{point}{overlong}"));
    assert_eq!(imported.refused_lines(), [2 * count + 1, 2 * count + 2, 2 * count + 5]);
    let lines = imported.points.iter().map(|point| point.position);
    assert!(lines.eq((0..count).map(|point| 2 * point + 1).chain([2 * count + 3])));
}

#[test]
fn json_is_read_across_windows_however_it_is_laid_out() {
    let sample = format!(r#"{{"metric":"m","value":"{}"}}"#, "x".repeat(10_000));
    let count = json::WINDOW / 8_000;
    for (open, between, close, line) in
        [("", "\n", "", count + 1), ("[", ",", "]", 1), ("{\"metrics\":[\n", ",\n", "]}", count + 2)]
    {
        let imported =
            read(format!("{open}{}{{}}{between}{sample}{close}", format!("{sample}{between}").repeat(count)));
        assert_eq!(imported.points.len(), count + 1);
        assert_eq!(imported.refused_lines(), [line as u32]);
        assert!(imported.summary.errors[0].cause.starts_with(&format!("sample {}: ", count + 1)));
    }
    let before = format!("[{}", format!("{sample},").repeat(count));
    let cause = read(format!("{before}?]")).summary.errors.remove(0).cause;
    assert!(cause.contains(&format!("line 1, column {}", before.len() + 1)), "{cause}");
}

#[test]
fn json_that_cannot_be_followed_says_that_it_stopped() {
    let imported = read(format!("[\n{{\"metric\":\"m\",\"value\":1}}\n?{}", "{},\n".repeat(4 * limits::LINE_BYTES)));
    assert_eq!(imported.points.len(), 1);
    assert_eq!(imported.refused_lines(), [3]);
    assert!(imported.summary.stopped.unwrap().contains("after line 3"));
}
