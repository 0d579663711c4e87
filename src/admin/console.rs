//! The console's files, which are part of the binary. They hold no data, and so need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)*) => {
        &[$($((concat!("/console/", $name), $media_type, include_str!(concat!("console/", $name))),)+)*]
    };
}

/// The path, media type and text of each file.
const FILES: &[(&str, &str, &str)] = files! {
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "main.js" "api.js" "dom.js" "format.js" "parts.js" "chart.js"
        "overview.js" "tasks.js" "task.js" "agents.js" "agent.js" "callers.js";
};

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = ("/", "text/html; charset=utf-8", include_str!("console/index.html"));
    FILES.iter().copied().chain([page]).fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, media_type)], text)))
    })
}
