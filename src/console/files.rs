//! The files of `web/`, which are built into the program as they are written.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};

use super::guard::API_PATH;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "access/accounts.js",
    "access/changes.js",
    "access/page.js",
    "access/places.js",
    "activity.js",
    "api.js",
    "base.css",
    "bytes.js",
    "cluster/actors.js",
    "cluster/charts.js",
    "cluster/page.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "keys/changes.js",
    "keys/counts.js",
    "keys/editor.js",
    "keys/history.js",
    "keys/kubernetes-fields.js",
    "keys/kubernetes.js",
    "keys/page.js",
    "keys/pane.js",
    "keys/store.js",
    "keys/tree.js",
    "keys/value.js",
    "leases.js",
    "live.js",
    "main.js",
    "pages.css",
    "route.js",
    "space/page.js",
    "space/treemap.js",
    "state.js",
    "widgets.js"
];

/// `None` for a request that is not for a file.
pub fn answer<B>(request: &Request<B>) -> Option<Response> {
    let wanted = match request.uri().path() {
        path if path.starts_with(API_PATH) => return None,
        "/" => "index.html",
        path => path.trim_start_matches('/'),
    };
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return Some(
            (StatusCode::NOT_FOUND, "There is no such page. The console is at /.\n")
                .into_response(),
        );
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(CONTENT_TYPE, kind)], *text).into_response())
}
