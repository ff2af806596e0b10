//! Logs, on standard error, when `RUST_LOG` asks for them.

use tracing_subscriber::EnvFilter;

pub fn install() {
    if std::env::var_os(EnvFilter::DEFAULT_ENV).is_some() {
        let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
        logs.with_writer(std::io::stderr).with_ansi(console::colors_enabled_stderr()).init();
    }
}
