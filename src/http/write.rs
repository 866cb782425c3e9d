//! The routes that take JSON and line protocol, and what all write routes share.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::parameters::Parameters;
use super::{Api, ApiError, Shared, body, guard, influx};
use crate::config::OnSkew;
use crate::ingest::{Delivery, Origin, Receipt};
use crate::model::labels::{Database, ExtraLabel, WriteLabels};
use crate::model::time::{TimeError, Unit};
use crate::model::{Metadata, Team, excerpt};
use crate::protocol::Parser;
use crate::protocol::json::{FlatSchema, JsonParser, VictoriaParser};
use crate::protocol::line::LineParser;
use crate::telemetry::Protocol;

/// A write whose body has been read.
pub struct Write {
    pub body: body::Body,
    pub precision: Option<Unit>,
    origin: Origin,
}

impl Write {
    pub async fn read(api: &Api, request: Request, protocol: Protocol) -> Result<Self, ApiError> {
        Self::read_with_labels(api, request, protocol, Vec::new()).await
    }

    /// Each point gets `route_labels`, as well as the labels that the parameters ask for.
    pub async fn read_with_labels(
        api: &Api,
        request: Request,
        protocol: Protocol,
        route_labels: Vec<ExtraLabel>,
    ) -> Result<Self, ApiError> {
        let read = async {
            let parameters = Parameters::of(request.uri());
            let on_skew = on_skew(api, &parameters, protocol)?;
            let sender = guard::sender(&request);
            let team = sender.as_ref().map_or(Team::UNRESTRICTED, |sender| sender.team.clone());
            let precision = parameters.read("precision", precision)?.flatten();
            let labels = labels(api, &team, &parameters, route_labels).await?;
            let origin = Origin { protocol, delivery: Delivery::Request, on_skew, sender, labels };
            let body = body::read(api, request).await?;
            Ok(Self { body, precision, origin })
        };
        read.await.inspect_err(count_refusal(api, protocol))
    }

    /// Stores what `parser` reads from `input_bytes`, with the labels that the URL asks for.
    pub async fn store(&self, api: &Api, parser: impl Parser, input_bytes: usize) -> Result<Receipt, ApiError> {
        Ok(api.ingest.write(parser, input_bytes, &self.origin).await?)
    }

    pub fn team(&self) -> &Team {
        self.origin.team()
    }

    /// A team's metadata is kept under its name, so that other teams neither see nor replace it.
    pub fn note_metadata(&self, api: &Api, metric: &str, metadata: Metadata) {
        if !metric.is_empty() {
            api.store.note_metadata(&self.team().tag(metric), metadata);
        }
    }

    /// Stores a body of line protocol.
    pub async fn store_lines(&self, api: &Api) -> Result<Receipt, ApiError> {
        let known = api.ingest.known_series();
        let parser = LineParser::new(&self.body, self.precision).with_known(&known);
        self.store(api, parser, self.body.len()).await
    }
}

/// For a write that is refused before its points are read. How many it held is unknown, so it counts as one.
pub fn count_refusal(api: &Api, protocol: Protocol) -> impl Fn(&ApiError) {
    move |error| api.serving.metrics.refuse(protocol, error.reason(), 1, &error.cause)
}

/// InfluxDB 3 spells the units out, and has a word for none.
pub fn precision(text: &str) -> Result<Option<Unit>, TimeError> {
    match text {
        "auto" => Ok(None),
        "second" => Ok(Some(Unit::Seconds)),
        "millisecond" => Ok(Some(Unit::Milliseconds)),
        "microsecond" => Ok(Some(Unit::Microseconds)),
        "nanosecond" => Ok(Some(Unit::Nanoseconds)),
        _ => text.parse().map(Some),
    }
}

fn on_skew(api: &Api, parameters: &Parameters, protocol: Protocol) -> Result<OnSkew, ApiError> {
    let asked = parameters.read("on_skew", |text| match text {
        "correct" => Ok(OnSkew::AlwaysCorrect),
        "reject" => Ok(OnSkew::Reject),
        "backfill" => Ok(OnSkew::Backfill),
        _ => Err(format!("{} is not one of correct, reject, backfill", excerpt(text))),
    })?;
    let usual = match protocol {
        Protocol::JSON_IMPORT => OnSkew::Backfill,
        // These carry history too, which must not be moved to the present.
        Protocol::REMOTE_WRITE | Protocol::PROMETHEUS_TEXT => OnSkew::Reject,
        _ => api.serving.config.clock.on_skew,
    };
    Ok(asked.unwrap_or(usual))
}

/// The labels that a request asks to have set on each point. Admission adds the team's.
async fn labels(
    api: &Api,
    team: &Team,
    parameters: &Parameters,
    mut extra: Vec<ExtraLabel>,
) -> Result<WriteLabels, ApiError> {
    extra.extend(parameters.all("extra_label")?);
    let database = match influx::database(api, team, parameters)? {
        Some(name) => api.ingest.database(&name).await?,
        None => Database::Unlabelled,
    };
    WriteLabels::new(extra, database)
        .map_err(|error| ApiError::bad_request(format!("the labels of the path and of extra_label: {error}")))
}

pub async fn lines(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let write = Write::read(&api, request, Protocol::LINE_HTTP).await?;
    let receipt = write.store_lines(&api).await?;
    Ok(answer_whole_or_partial(&receipt, StatusCode::NO_CONTENT))
}

pub async fn samples(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let schema = flat_schema(&Parameters::of(request.uri())).inspect_err(count_refusal(&api, Protocol::JSON))?;
    let write = Write::read(&api, request, Protocol::JSON).await?;
    let parser = JsonParser::new(&write.body, write.precision).with_flat_schema(schema.as_ref());
    let receipt = write.store(&api, parser, write.body.len()).await?;
    // Telegraf would send a body that got 400 again for ever, so one good sample makes it a success.
    Ok(match receipt {
        Receipt { accepted: 0, dropped: 0, rejected: 1.., .. } => refusal(&receipt, "no sample was usable"),
        _ => answer(&receipt, Json(&receipt)),
    })
}

/// With `metric`, each sample is a device's own flat object.
fn flat_schema(parameters: &Parameters) -> Result<Option<FlatSchema>, ApiError> {
    let labels: Vec<String> = parameters.all("labels")?;
    let schema = parameters.get::<String>("metric")?.map(|metric| FlatSchema::new(&metric, &labels));
    if schema.is_none() && !labels.is_empty() {
        return Err(ApiError::bad_request("parameter labels needs metric"));
    }
    schema.transpose().map_err(|invalid| ApiError::bad_request(format!("parameters metric and labels: {invalid}")))
}

/// VictoriaMetrics' JSON lines.
pub async fn import(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let write = Write::read(&api, request, Protocol::JSON_IMPORT).await?;
    let receipt = write.store(&api, VictoriaParser::new(&write.body), write.body.len()).await?;
    Ok(answer_whole_or_partial(&receipt, StatusCode::NO_CONTENT))
}

pub fn answer(receipt: &Receipt, reply: impl IntoResponse) -> Response {
    ((receipt.corrected > 0).then_some([("x-tidegate-corrected", receipt.corrected)]), reply).into_response()
}

/// `success` if every point was stored, and otherwise 400.
pub fn answer_whole_or_partial(receipt: &Receipt, success: StatusCode) -> Response {
    match receipt.rejected {
        0 => answer(receipt, success),
        // Influx clients know by these words that the rest was stored.
        _ => refusal(receipt, "partial write"),
    }
}

fn refusal(receipt: &Receipt, summary: &str) -> Response {
    answer(receipt, with_error(format!("{summary}: {}", receipt.errors.join("; ")), receipt))
}

/// A 400 with the members of `receipt`, beside the usual `error`.
pub fn with_error(error: String, receipt: &impl Serialize) -> Response {
    #[derive(Serialize)]
    struct Refused<'a, T> {
        error: String,
        #[serde(flatten)]
        receipt: &'a T,
    }
    (StatusCode::BAD_REQUEST, Json(Refused { error, receipt })).into_response()
}
