//! NATS servers apart from `up`: one, or a cluster of three.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
    sync::LazyLock,
};

use super::{Api, Fleet, Process, TOOLFLEET, Value, free_port, until};

/// The path of the program, found or fetched as `up` does it.
pub fn nats_server() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let found = Command::new(TOOLFLEET).arg("nats-path").output().unwrap();
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        String::from_utf8(found.stdout).unwrap().trim().to_owned()
    });
    &PATH
}

pub struct Nats {
    process: Process,
    pub port: u16,
    monitor: Api,
}

impl Fleet {
    /// One server, which the gateways and workers started after it join.
    pub async fn nats(&self) -> Nats {
        self.nats_with("").await
    }

    /// With more lines of configuration. A `jetstream` block among them replaces the usual one.
    pub async fn nats_with(&self, config: &str) -> Nats {
        let mut nats = self.spawn_nats(config);
        nats.ready().await;
        nats
    }

    /// Three servers that have elected a leader.
    pub async fn cluster(&self) -> [Nats; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}")).join(", ");
        let config = |port| format!("cluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}");
        let mut cluster = ports.map(|port| self.spawn_nats(&config(port)));
        for nats in &mut cluster {
            nats.ready().await;
            until("a leader", async || nats.monitor("/jsz").await["meta_cluster"]["leader"].is_string()).await;
        }
        cluster
    }

    fn spawn_nats(&self, config: &str) -> Nats {
        let (port, monitor) = (free_port(), free_port());
        let name = format!("nats-{port}");
        let usual = format!("server_name: {name}\nlisten: 127.0.0.1:{port}\nhttp: 127.0.0.1:{monitor}");
        let jetstream = if config.contains("jetstream") { "" } else { "jetstream { sync_interval: always }" };
        let config = format!("{usual}\nstore_dir: {name}\n{jetstream}\n{config}\n");
        let mut command = Command::new(nats_server());
        command.arg("--config").arg(self.write(format!("{name}.conf"), config));
        self.nats_urls.lock().unwrap().push(format!("nats://127.0.0.1:{port}"));
        let monitor = Api::new(&format!("http://127.0.0.1:{monitor}")).without_key();
        Nats { process: Process::spawn(self, "nats", command), port, monitor }
    }
}

impl Nats {
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// A page of its monitoring port, such as `/jsz?streams=true`.
    pub async fn monitor(&self, path: &str) -> Value {
        self.monitor.get(path).await.json
    }

    /// Kills it if it still runs, and starts it again with the same ports and store.
    pub async fn restart(&mut self) {
        self.process.respawn().await;
        self.ready().await;
    }

    async fn ready(&mut self) {
        self.process.logged("Server is ready").await;
    }
}

impl Deref for Nats {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Nats {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
