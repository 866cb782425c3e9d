//! `tidegate export`: prints a selector's raw points, a page at a time, in a form that `import` reads back exactly.

use std::error::Error;
use std::io::{self, BufWriter, IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;

use indicatif::ProgressBar;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::client::{self, Client};
use super::output::{count, counted, is_broken_pipe};
use super::pages::{self, Ending, Pages};
use super::{Outcome, progress};
use crate::config::Config;
use crate::model::{Columns, Matcher, Series, time};
use crate::promql::SeriesSelector;
use crate::protocol::json::SampleWriter;
use crate::protocol::line::{self, LineWriter};
use crate::query::parse_time;

pub const EXAMPLES: &str = r#"Examples:
  tidegate export 'cpu{host=~"web.*"}' --from -24h > cpu.jsonl
  tidegate export '{__name__=~".+"}' --format lp | gzip > all.lp.gz"#;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Stored metrics, with all their fields, selected as in PromQL
    selector: SeriesSelector,
    /// Unix time, RFC 3339, a date, now, or a time before now such as -2h [default: the oldest point]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// [default: the newest point]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
    #[command(flatten)]
    daemon: client::Arguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One JSON sample a line
    Json,
    /// Line protocol
    #[value(alias = "line")]
    Lp,
}

struct Export<'a> {
    client: Client,
    arguments: &'a Arguments,
    /// The parameters `from` and `to`. They are worked out once, so that `-2h` is the same time for every metric.
    range: String,
    progress: ProgressBar,
    ending: Ending,
    /// How many values line protocol could not hold.
    commented: usize,
}

pub fn run(config: &Config, arguments: &Arguments) -> Outcome {
    let mut export = Export {
        client: pages::client(config, &arguments.daemon)?,
        arguments,
        range: range_parameters(arguments)?,
        // On a terminal, the points themselves show the progress.
        progress: if stdout().is_terminal() { ProgressBar::hidden() } else { progress::elapsed() },
        ending: Ending::default(),
        commented: 0,
    };
    match export.write_metrics(&mut BufWriter::new(stdout().lock())) {
        Err(error) if is_broken_pipe(&*error) => return Ok(ExitCode::SUCCESS),
        Err(error) if export.ending.points > 0 => return Err(format!("the export is not whole: {error}").into()),
        written => written?,
    }
    export.progress.finish_and_clear();

    write!(stderr(), "{}", export.ending.warning_lines())?;
    if export.commented > 0 {
        writeln!(stderr(), "warning: {}", line::comment_warning(export.commented))?;
    }
    match export.ending.points {
        0 => writeln!(stderr(), "no points match")?,
        points => writeln!(stderr(), "{} exported", count(points as u64))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn range_parameters(arguments: &Arguments) -> Result<String, String> {
    let now = time::now();
    let spell = |flag: &str, text: &Option<String>, default: i64| {
        let given = text.as_ref().map(|text| parse_time(text, now, &TimeZone::UTC));
        let given = given.transpose().map_err(|error| format!("{flag}: {error}"))?;
        Ok::<_, String>(time::timestamp(given.unwrap_or(default)))
    };
    Ok(format!("from={}&to={}", spell("--from", &arguments.from, i64::MIN)?, spell("--to", &arguments.to, i64::MAX)?))
}

impl Export<'_> {
    fn write_metrics(&mut self, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
        let metrics = self.metrics()?;
        for (index, metric) in metrics.iter().enumerate() {
            let path = self.query_path(metric);
            for page in Pages::new(&self.client, &path, None) {
                let page = page?;
                self.ending.add(&page);
                for (series, columns) in page.into_columns()? {
                    self.commented += write_series(out, self.arguments.format, &series, &columns)?;
                }
                let points = counted(self.ending.points as u64, "point", "points");
                self.progress.set_message(format!("{points}, metric {} of {}", index + 1, metrics.len()));
            }
        }
        Ok(out.flush()?)
    }

    /// The names of the selected metrics.
    fn metrics(&mut self) -> Result<Vec<String>, String> {
        #[derive(Deserialize)]
        struct Names {
            names: Vec<String>,
            next: Option<String>,
            #[serde(default)]
            warnings: Vec<String>,
        }
        let selector = &self.arguments.selector;
        let mut metrics = Vec::from_iter(selector.series.metric.clone());
        let mut next = metrics.is_empty().then(String::new);
        while let Some(cursor) = next {
            let page: Names = pages::fetch(&self.client, &format!("/v1/names/metrics?{}&cursor={cursor}", self.range))?;
            metrics.extend(page.names);
            for warning in &page.warnings {
                self.ending.warn(warning);
            }
            next = page.next;
        }
        metrics.retain(|metric| selector.selects_metric(metric));
        Ok(metrics)
    }

    fn query_path(&self, metric: &str) -> String {
        let matchers = self.arguments.selector.series.matchers.iter().map(|matcher| ("match", spell_matcher(matcher)));
        let mut parameters = form_urlencoded::Serializer::new(String::new());
        format!("/v1/query?{}&{}", parameters.append_pair("metric", metric).extend_pairs(matchers).finish(), self.range)
    }
}

/// JSON's escapes are among PromQL's, so its strings do for the quoted name and value.
fn spell_matcher(Matcher { label, kind, value, .. }: &Matcher) -> String {
    format!("{}{}{}", serde_json::json!(label), kind.spelling(), serde_json::json!(value))
}

/// Returns how many values went into comments.
fn write_series(out: &mut impl Write, format: Format, series: &Series, columns: &Columns) -> io::Result<usize> {
    let points = columns.points();
    match format {
        Format::Json => {
            let writer = SampleWriter::new(series);
            points.iter().try_for_each(|(time, fields)| writer.write(out, "", *time, fields)).map(|()| 0)
        }
        Format::Lp => {
            let writer = LineWriter::new(series);
            points.iter().map(|(time, fields)| writer.write(out, *time, fields)).sum()
        }
    }
}
