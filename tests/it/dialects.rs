//! Every dialect of caller against every dialect of agent.

use a2a_gateway::a2a::{ErrorKind, Part, TaskState};

use crate::support::*;

#[tokio::test]
async fn a_sample_agent_speaks_every_dialect() {
    let agent = Agent::new("tailor", |job| async move {
        let size = job.ask("Which size?").await;
        job.complete(Part::text(size.text()));
    })
    .run()
    .await;
    for dialect in Dialect::ALL {
        let client = Client::new(agent.url()).dialect(dialect);
        let asked = client.stream("a shirt").await.finish().await;
        assert_eq!((asked.state(), asked.said().as_str()), (TaskState::InputRequired, "Which size?"));
        let done = client.send(asked.follow_up("M")).await;
        assert_eq!((done.output().as_str(), done.history.len()), ("M", 3));
        assert_eq!(client.cancel(&done.id).await.unwrap_err().kind, ErrorKind::TaskNotCancelable);
        let task = client.start("a hat").await;
        assert_eq!(client.cancel(&task.id).await.unwrap().state(), TaskState::Canceled);
        agent.stop().await.unwrap();
        agent.restart().await.unwrap();
    }
}
