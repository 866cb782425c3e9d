//! `tidegate query` and `tidegate latest`

mod print;
mod promql;

use std::num::NonZeroUsize;

use print::Output;

use super::client::Client;
use super::{Outcome, pages};
use crate::config::Config;

pub const EXAMPLES: &str = "Examples:
  tidegate query cpu --match host=web1 --from -24h --step 1h --agg max
  tidegate query 'sum by (host) (rate(http_requests_total[5m]))' --from -1h --step 1m";

const NO_POINTS: &str = "no points match; without --from, only one hour is looked at, \
                         and a PromQL name such as cpu_idle needs --promql";

/// Text with none of these is a name, and no PromQL expression.
const EXPRESSION_MARKS: [char; 12] = ['(', '{', '[', '+', '*', '/', '^', '%', '<', '>', '=', ' '];

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A stored metric, or a PromQL expression
    metric: String,
    /// Take it for PromQL even if it is a plain name. Without --from or --step, it is evaluated only at --to
    #[arg(long, conflicts_with_all = ["matchers", "fields", "agg"])]
    promql: bool,
    /// Only series with label=value, label!=value, label=~pattern or label!~pattern; may be repeated
    #[arg(long = "match", short, value_name = "MATCHER")]
    matchers: Vec<String>,
    /// Only this field; may be repeated
    #[arg(long = "field", short, value_name = "NAME")]
    fields: Vec<String>,
    /// Unix time, RFC 3339, a date, now, or a time before now such as -2h [default: an hour before --to]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// One aggregate for each window of this length, such as 5m or 1M, in place of raw points
    #[arg(long, value_name = "DURATION")]
    step: Option<String>,
    /// The time zone of days, weeks, months, years and dates, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Pick a step that gives each series at most this many windows
    #[arg(long, value_name = "COUNT")]
    max_points: Option<NonZeroUsize>,
    /// avg, min, max, sum, count, first or last [default: avg]
    #[arg(long)]
    agg: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct LatestArguments {
    /// [default: every metric]
    metric: Option<String>,
    /// Only series with label=value, label!=value, label=~pattern or label!~pattern; may be repeated
    #[arg(long = "match", short, value_name = "MATCHER")]
    matchers: Vec<String>,
    /// Only series whose newest point is older than this, such as 5m
    #[arg(long, value_name = "DURATION")]
    silent_for: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub fn run(config: &Config, arguments: &Arguments) -> Outcome {
    let client = pages::client(config, &arguments.output.daemon)?;
    if arguments.is_promql(&client)? {
        return promql::run(&client, arguments);
    }
    arguments.output.print_pages(&client, &arguments.path(), NO_POINTS)
}

pub fn latest(config: &Config, arguments: &LatestArguments) -> Outcome {
    let parameters = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(arguments.metric.iter().map(|metric| ("metric", metric)))
        .extend_pairs(arguments.matchers.iter().map(|matcher| ("match", matcher)))
        .extend_pairs(arguments.silent_for.iter().map(|silence| ("silent_for", silence)))
        .finish();
    let client = pages::client(config, &arguments.output.daemon)?;
    arguments.output.print_pages(&client, &format!("/v1/latest?{parameters}"), "no series match")
}

impl Arguments {
    /// A metric may be called anything, such as `load (1 min)`, and a stored name wins over an expression.
    fn is_promql(&self, client: &Client) -> Result<bool, String> {
        let is_for_metric = !self.matchers.is_empty() || !self.fields.is_empty() || self.agg.is_some();
        if self.promql || is_for_metric || !self.metric.contains(EXPRESSION_MARKS) {
            return Ok(self.promql);
        }
        let metric = String::from_iter(form_urlencoded::byte_serialize(self.metric.as_bytes()));
        let fields: serde_json::Value = pages::fetch(client, &format!("/v1/names/fields?metric={metric}&limit=1"))?;
        Ok(fields["names"].get(0).is_none())
    }

    fn path(&self) -> String {
        let max_points = self.max_points.map(|count| count.to_string());
        let optional = [
            ("from", &self.from),
            ("to", &self.to),
            ("step", &self.step),
            ("tz", &self.tz),
            ("max_points", &max_points),
            ("agg", &self.agg),
        ];
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("metric", &self.metric)
            .extend_pairs(self.matchers.iter().map(|matcher| ("match", matcher)))
            .extend_pairs(self.fields.iter().map(|field| ("field", field)))
            .extend_pairs(optional.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
            .finish();
        format!("/v1/query?{parameters}")
    }
}
