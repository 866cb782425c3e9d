//! OpenTelemetry's metrics, as the series that Prometheus would make of them. docs/send/opentelemetry.md has the rules.

mod attributes;
mod exponential;
mod field;
mod identity;
pub mod json;
mod name;
mod point;
#[cfg(test)]
mod tests;

use identity::{Resource, Scope};
use point::{Instrument, Kind};
use xxhash_rust::xxh3::xxh3_64;

use super::Parser;
use super::budget::ExpansionBudget;
use super::protobuf::{Field, Fields, put, put_message, walk};
use crate::model::owners::{NO_OWNER, Owners, ShortName};
use crate::model::wire::Damaged;
use crate::model::{Batch, Metadata, Refusal};

/// The limit on the names that one request may ask to own. Its other metrics have no owner.
const MAX_CANDIDATES: usize = 100_000;

/// A request in which no message is damaged, down to the level of its data points.
#[derive(Debug)]
pub struct ExportRequest<'a> {
    body: &'a [u8],
    /// How many exemplars the request has. They are not stored.
    pub exemplars: usize,
}

impl<'a> ExportRequest<'a> {
    pub fn new(body: &'a [u8]) -> Result<Self, Damaged> {
        let mut request = Self { body, exemplars: 0 };
        each_message(body, field::request::RESOURCE_METRICS, |resource| {
            each_message(resource, field::resource_metrics::SCOPE_METRICS, |scope| {
                each_message(scope, field::scope_metrics::METRICS, |metric| request.check_metric(metric))
            })
        })?;
        Ok(request)
    }

    /// Fails if a metric or one of its data points is damaged, and counts their exemplars.
    fn check_metric(&mut self, metric: &[u8]) -> Result<(), Damaged> {
        walk(metric, |number, value| match (Kind::numbered(number), value) {
            (Some(kind), Field::Bytes(data)) => {
                each_message(data, field::data::POINTS, |point| self.check_point(kind, point))
            }
            _ => Ok(()),
        })
    }

    fn check_point(&mut self, kind: Kind, point: &[u8]) -> Result<(), Damaged> {
        walk(point, |number, _| {
            if Some(number) == kind.exemplars_number() {
                self.exemplars += 1;
            }
            Ok(())
        })
    }

    /// The names that the request's streams could own, each with the stream that asks for it. `listed` is
    /// `otlp.resource_labels`.
    pub fn candidates(&self, listed: &'a [String]) -> Owners {
        let mut parser = OtlpParser { listed, resources: Fields(self.body), ..OtlpParser::default() };
        let mut candidates = Owners::new();
        while candidates.len() < MAX_CANDIDATES && parser.next_point().is_some() {
            if let Some((name, stream)) = parser.candidate() {
                let earlier = candidates.entry(name).or_insert(stream);
                if *earlier != stream {
                    *earlier = NO_OWNER;
                }
            }
            // The metric's other data points would say the same.
            parser.points = Fields::default();
        }
        candidates
    }

    /// Visits the name and the metadata of each metric that can be stored.
    pub fn visit_metadata(&self, mut visit: impl FnMut(&str, Metadata)) {
        let resources = Fields(self.body).repeated(field::request::RESOURCE_METRICS);
        let scopes = resources.flat_map(|resource| Fields(resource).repeated(field::resource_metrics::SCOPE_METRICS));
        for metric in scopes.flat_map(|scope| Fields(scope).repeated(field::scope_metrics::METRICS)).map(Fields) {
            if let Some(Ok(instrument)) = data_of(metric).map(|(kind, data)| Instrument::new(metric, kind, data)) {
                let help = metric.single(field::metric::DESCRIPTION);
                visit(
                    &instrument.name,
                    Metadata::new(instrument.metric_type, help, metric.single(field::metric::UNIT)),
                );
            }
        }
    }

    /// `owners` has what the store has recorded for the [candidates](Self::candidates).
    pub fn parser(&self, listed: &'a [String], owners: &'a Owners) -> OtlpParser<'a> {
        OtlpParser { listed, owners: Some(owners), resources: Fields(self.body), ..OtlpParser::default() }
    }
}

/// The kinds of data are a protobuf `oneof`, in which the last one wins.
fn data_of(metric: Fields) -> Option<(Kind, Fields)> {
    let all_data = metric.filter_map(|field| match field {
        (number, Field::Bytes(data)) => Some((Kind::numbered(number)?, Fields(data))),
        _ => None,
    });
    all_data.last()
}

/// Visits the messages in the field `wanted`, and fails if `message` is damaged.
fn each_message(
    message: &[u8],
    wanted: u64,
    mut visit: impl FnMut(&[u8]) -> Result<(), Damaged>,
) -> Result<(), Damaged> {
    walk(message, |number, field| match field {
        _ if number != wanted => Ok(()),
        Field::Bytes(inner) => visit(inner),
        _ => Err(Damaged("a field has the wrong type")),
    })
}

#[derive(Clone, Debug, Default)]
pub struct OtlpParser<'a> {
    /// The setting `otlp.resource_labels`.
    listed: &'a [String],
    owners: Option<&'a Owners>,
    /// What is left at each level of the request.
    resources: Fields<'a>,
    scopes: Fields<'a>,
    metrics: Fields<'a>,
    points: Fields<'a>,
    /// What the current resource, scope and metric give their data points, or why those are refused.
    resource: Option<Result<Resource<'a>, Refusal>>,
    scope: Option<Result<Scope<'a>, Refusal>>,
    instrument: Option<Result<Instrument, Refusal>>,
    position: u32,
    budget: ExpansionBudget,
}

impl<'a> OtlpParser<'a> {
    /// Moves to the next data point, entering the next metric, scope or resource when one is used up.
    fn next_point(&mut self) -> Option<&'a [u8]> {
        loop {
            if let Some(point) = self.points.find_bytes(field::data::POINTS) {
                return Some(point);
            } else if let Some(metric) = self.metrics.find_bytes(field::scope_metrics::METRICS) {
                self.enter_metric(Fields(metric));
            } else if let Some(scope) = self.scopes.find_bytes(field::resource_metrics::SCOPE_METRICS) {
                self.enter_scope(Fields(scope));
            } else {
                let resource = self.resources.find_bytes(field::request::RESOURCE_METRICS)?;
                self.enter_resource(Fields(resource));
            }
        }
    }

    fn enter_resource(&mut self, resource_metrics: Fields<'a>) {
        let resource = Fields(resource_metrics.single(field::resource_metrics::RESOURCE));
        self.resource = Some(Resource::read(resource, self.listed));
        self.scopes = resource_metrics;
    }

    fn enter_scope(&mut self, scope_metrics: Fields<'a>) {
        self.scope = self.resource.as_ref().map(|resource| match resource {
            Ok(resource) => Scope::read(scope_metrics, resource),
            Err(refusal) => Err(refusal.clone()),
        });
        self.metrics = scope_metrics;
    }

    fn enter_metric(&mut self, metric: Fields<'a>) {
        if let Some((kind, data)) = data_of(metric) {
            self.instrument = Some(Instrument::new(metric, kind, data));
            self.points = data;
        }
    }

    /// The name that the current stream could own, and the hash that stands for the stream.
    fn candidate(&self) -> Option<(ShortName, u64)> {
        let Some(Ok(resource)) = &self.resource else { return None };
        let Some(Ok(scope)) = &self.scope else { return None };
        let Some(Ok(instrument)) = &self.instrument else { return None };
        let name = ShortName { labels: resource.main_hash?, metric: xxh3_64(instrument.name.as_bytes()) };
        Some((name, scope.owner))
    }

    /// Whether the current stream owns its name. `None` if it cannot, or if the owner is not known.
    fn is_owner(&self) -> Option<bool> {
        let (name, stream) = self.candidate()?;
        self.owners?.get(&name).map(|&owner| owner == stream)
    }
}

impl Parser for OtlpParser<'_> {
    const ITEM: &'static str = "data point";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let point = Fields(self.next_point()?);
        self.position = self.position.saturating_add(1);
        let position = self.position;
        let rows_before = batch.len();
        if let Err(refusal) = self.budget.check(position) {
            *self = Self::default();
            return Some(Err(refusal));
        }
        let is_owner = self.is_owner();
        let added = match (self.resource.as_ref()?, self.scope.as_ref()?, self.instrument.as_ref()?) {
            (Ok(resource), Ok(scope), Ok(instrument)) => {
                let has_further = !resource.further.is_empty() || !scope.labels.is_empty();
                let further: &[_] = match is_owner {
                    Some(true) => &[],
                    Some(false) if !has_further => &[&identity::placeholder()],
                    _ => &[&resource.further, &scope.labels],
                };
                instrument.add(point, &resource.main, further, batch, position, &mut self.budget)
            }
            (Err(refusal), _, _) | (_, Err(refusal), _) | (_, _, Err(refusal)) => Err(refusal.clone()),
        };
        if added.is_err() {
            // A histogram is stored whole or not at all.
            batch.rows_mut().truncate(rows_before);
        }
        Some(added.map_err(|refusal| Refusal { position, ..refusal }))
    }
}

/// The body of a success, which may be partial.
pub fn reply(rejected: usize, cause: &str, as_json: bool) -> Vec<u8> {
    if as_json { json_reply(rejected, cause) } else { protobuf_reply(rejected, cause) }
}

fn json_reply(rejected: usize, cause: &str) -> Vec<u8> {
    if rejected == 0 {
        return b"{}".to_vec();
    }
    let partial = serde_json::json!({"rejectedDataPoints": rejected.to_string(), "errorMessage": cause});
    serde_json::json!({"partialSuccess": partial}).to_string().into_bytes()
}

fn protobuf_reply(rejected: usize, cause: &str) -> Vec<u8> {
    let mut out = Vec::new();
    if rejected > 0 {
        put_message(&mut out, field::response::PARTIAL_SUCCESS, |out| {
            put(out, field::partial_success::REJECTED_POINTS, Field::Varint(rejected as u64));
            put(out, field::partial_success::ERROR_MESSAGE, Field::Bytes(cause.as_bytes()));
        });
    }
    out
}
