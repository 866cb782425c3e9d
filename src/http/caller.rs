//! The only way from a route to stored data. It carries the team of the request's token, so no route can forget that.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use super::{Api, ApiError};
use crate::access::Sender;
use crate::model::Team;
use crate::query::{Queries, QueryService};

/// Keeps the service from the routes, which could otherwise ask it for any team's data.
pub struct QueryGate(QueryService);

impl QueryGate {
    pub fn new(service: QueryService) -> Self {
        Self(service)
    }
}

/// A handler takes this as an argument in order to read.
#[derive(Clone)]
pub struct Caller {
    pub api: Arc<Api>,
    pub queries: Queries,
}

impl Caller {
    pub fn team(&self) -> &Team {
        self.queries.team()
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let team = match request.extensions.get::<Arc<Sender>>() {
            Some(sender) => sender.team.clone(),
            None if !api.serving.config.auth.is_on() => Team::UNRESTRICTED,
            // The route was declared among those that check no token.
            None => return Err(ApiError::new(StatusCode::UNAUTHORIZED, "a token is needed")),
        };
        Ok(Self { api: api.clone(), queries: api.queries.0.for_team(team) })
    }
}
