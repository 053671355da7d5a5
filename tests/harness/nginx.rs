//! A real reverse proxy in front of gateways.

use std::process::Command;

use super::{Api, Fleet, Node, Process, free_port, until};

impl Fleet {
    /// Sends each request to the next of the gateways. Also gives its URL.
    pub async fn nginx(&self, gateways: &[&Node], settings: &str) -> (Process, String) {
        let port = free_port();
        let servers: String = gateways.iter().map(|it| format!("server {};", &it.url()["http://".len()..])).collect();
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {settings} {}
                upstream gateways {{ {servers} }}
                server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://gateways; }} }}
            }}",
            scratch.concat()
        );
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-p"]).arg(self.path("")).arg("-c").arg(self.write("nginx.conf", config));
        let (process, url) = (Process::spawn(self, "nginx", nginx), format!("http://127.0.0.1:{port}"));
        until("nginx", async || Api::new(&url).get("/healthz").send().await.is_ok()).await;
        (process, url)
    }
}
