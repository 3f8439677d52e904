//! What the requests to the Stellar node and to webhook receivers have in common.

use std::error::Error;

use reqwest::{Client, ClientBuilder, redirect::Policy};

/// It follows no redirect, which could take a secret to another host.
pub fn client() -> ClientBuilder {
    let agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    Client::builder().user_agent(agent).redirect(Policy::none())
}

/// The message leaves out the URL, which may hold a key.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();

    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
