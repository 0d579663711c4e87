//! The partner agents of the demo. Their cards and the judges' contract are in `agent-cards/`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Agent, Dialect, Job};
use crate::a2a::{Part, TaskState};

macro_rules! files {
    ($($name:ident = $path:literal,)*) => {
        $(const $name: &str = include_str!(concat!("../../", $path));)*
        /// The files of the sample set-up by path, built in so that the demo runs anywhere.
        pub const FILES: &[(&str, &str)] = &[$(($path, $name),)*];
    };
}

files! {
    BILLING = "agent-cards/billing.json",
    COURIER = "agent-cards/courier.json",
    JUDGE = "agent-cards/judge.json",
    ORDERS = "agent-cards/orders.json",
    REFUND_SCHEMA = "agent-cards/refund.schema.json",
}

/// The secret in every answer of `orders`, which a view should keep from callers.
pub const PAYMENT_TOKEN: &str = "tok_sample_4242424242424242";

/// How long a judge takes.
pub const DELIBERATION: Duration = Duration::from_millis(300);

/// Every partner. Between them they speak each dialect.
pub fn all() -> Vec<Agent> {
    let judge = |name, days| Agent::new(name, move |job| judge(job, days)).card(card_from(JUDGE));
    vec![
        Agent::new("billing", invoice).card(card_from(BILLING)).dialects(&[Dialect::JsonRpc]),
        orders(),
        judge("judge-a", 30).dialects(&[Dialect::Grpc]),
        judge("judge-b", 10).dialects(&[Dialect::Rest]),
        judge("judge-c", 60).dialects(&[Dialect::V03]),
        Agent::new("courier", track).card(card_from(COURIER)).dialects(&[Dialect::JsonRpc]).poll_only(),
    ]
}

/// The partner whose answers hold [`PAYMENT_TOKEN`].
pub fn orders() -> Agent {
    Agent::new("orders", look_up).card(card_from(ORDERS)).dialects(&[Dialect::Rest])
}

/// Copies every field of the card `file` except the interfaces, whose address is known only once a port is bound.
fn card_from(file: &str) -> impl Fn(&mut Value) + use<> {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(file).expect("the built-in cards are JSON");
    fields.remove("supportedInterfaces");
    move |card| fields.iter().for_each(|(name, value)| card[name] = value.clone())
}

fn order_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

/// The order that the task is about. Rejects the task if it names none.
fn order_of(job: &Job) -> Option<u32> {
    let order = order_number(&job.text());
    if order.is_none() {
        job.status(TaskState::Rejected, "Name an order by its number.");
    }
    order
}

async fn invoice(job: Job) {
    let mut text = job.text();
    let order = loop {
        match order_number(&text) {
            Some(order) => break order,
            None => text = job.ask("Which order is the invoice for?").await.text(),
        }
    };
    job.working("Writing the invoice");
    let lines =
        [format!("Invoice for order {order}: "), "2 x trail shoes at 59.00, ".into(), "total 118.00 EUR".into()];
    for (index, line) in lines.iter().enumerate() {
        sleep(Duration::from_millis(40)).await;
        job.chunk("invoice", Part::text(line), index > 0, index + 1 == lines.len());
    }
}

async fn look_up(job: Job) {
    let Some(order) = order_of(&job) else { return };
    job.complete(Part::data(&json!({
        "orderId": order,
        "status": "delivered",
        "items": [{"sku": "SHOE-TRAIL-43", "quantity": 2, "price": "59.00", "warehouse": "W-7", "margin": "0.41"}],
        "customer": {"id": "C-1009", "email": "customer@shop.example", "segment": "frequent buyer"},
        "payment": {"method": "card", "token": PAYMENT_TOKEN, "expires": "2031-04", "riskScore": 12},
        "audit": ["created", "paid", "picked", "packed", "shipped", "delivered"],
    })));
}

/// Approves an order that is at most `days` old. An order's age follows from its number.
async fn judge(job: Job, days: u32) {
    let Some(order) = order_of(&job) else { return };
    job.working("Reading the order");
    sleep(DELIBERATION).await;
    let age = order / 2 % 90;
    let verdict = if age <= days { "approve" } else { "deny" };
    job.complete(Part::data(&json!({"verdict": verdict, "reason": format!("{age} days old; my limit is {days}")})));
}

async fn track(job: Job) {
    let Some(order) = order_of(&job) else { return };
    job.working("Asking the depot");
    sleep(Duration::from_millis(50)).await;
    job.complete(Part::text(format!("Order {order} is out for delivery.")));
}
