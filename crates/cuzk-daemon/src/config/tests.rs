use super::*;

const EXAMPLE: &str = include_str!("../../cuzk.example.toml");

fn effect(text: &str) -> String {
    let file = ConfigFile::parse(text).unwrap();
    format!("{:?}", (file.service(), file.server(Path::new("")).unwrap(), file.logging()))
}

#[test]
fn the_example_reads_the_same_with_a_bom_and_crlf() {
    assert_eq!(effect(&format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))), effect(EXAMPLE));
    assert_ne!(effect(EXAMPLE), effect(""));
    assert!(ConfigFile::parse(EXAMPLE).unwrap().unneeded_keys().is_empty());
}

#[test]
fn each_key_of_curios_daemon_keeps_its_meaning_or_is_reported_as_unneeded() {
    let file = ConfigFile::parse(
        "daemon = { listen = 'unix:///run/curio/cuzk.sock', status_listen = '0.0.0.0:9821' }
         srs = { param_cache = '/data/zk/params', preload = ['porep-32g', 'wpost-32g'] }
         gpus = { devices = [0, 2], gpu_threads = 32, gpu_workers_per_device = 1 }
         scheduler = { max_batch_size = 2, max_batch_wait_ms = 10000, sort_by_type = false }
         synthesis = { threads = 12, partition_workers = 16 }
         logging = { level = 'info,h2=warn', format = 'json' }
         [memory]
         total_budget = '400GiB'
         safety_margin = '10GiB'
         eviction_min_idle = '2m'
         pinned_budget = '50GiB'
         working_memory_budget = '80GiB'
         [pipeline]
         enabled = true
         synthesis_lookahead = 1
         synthesis_concurrency = 1
         max_parallel_synthesis = 18
         slot_size = 0
         max_gpu_queue_depth = 0",
    )
    .unwrap();
    let (service, server) = (file.service(), file.server(Path::new("")).unwrap());
    assert_eq!(server.listen, Address::Unix("/run/curio/cuzk.sock".into()));
    assert_eq!(server.http, Some(Address::Tcp("0.0.0.0:9821".into())));
    assert_eq!(server.preload, ["porep-32g", "wpost-32g"].map(|name| name.parse().unwrap()));
    assert_eq!(service.params_dir, Path::new("/data/zk/params"));
    assert_eq!(service.devices, Devices::Cards(vec!["0".into(), "2".into()]));
    assert_eq!((service.workers_per_device, service.threads), (1, 12));
    assert_eq!((service.memory_budget, service.safety_margin), (Some(400 << 30), Some(10 << 30)));
    assert_eq!(
        (service.scheduler.eviction_min_idle.as_secs(), service.scheduler.group_by_key),
        (120, false)
    );
    assert_eq!(
        (service.max_batch_size, service.scheduler.max_batch_wait.as_secs()),
        (NonZeroUsize::new(2), 10)
    );
    assert_eq!(file.logging().1, Format::Json);
    let unneeded = file.unneeded_keys();
    assert_eq!(
        (unneeded.len(), &*unneeded[2], &*unneeded[9]),
        (10, "gpus.gpu_threads", "pipeline.max_gpu_queue_depth")
    );
}

#[test]
fn each_value_that_curios_daemon_takes_keeps_its_meaning() {
    for (theirs, ours) in [
        ("memory.eviction_min_idle = '120'", "memory.eviction_min_idle = '2m'"),
        ("memory.eviction_min_idle = ' 2 m '", "memory.eviction_min_idle = '120s'"),
        ("memory.total_budget = '1073741824'", "memory.total_budget = ' 1024 MiB '"),
        ("memory.safety_margin = '2GB'", "memory.safety_margin = '2000MB'"),
        ("gpus.gpu_workers_per_device = 0", "gpus.gpu_workers_per_device = 1"),
        ("logging.format = 'compact'", "logging.format = 'text'"),
        ("logging.level = 'INFO,cuzk_core,'", "logging.level = 'info,cuzk_core=trace'"),
        ("daemon.status_listen = ''", ""),
    ] {
        assert_eq!(effect(theirs), effect(ours), "{theirs}");
    }
}

#[test]
fn the_slow_default_batches_of_curios_daemon_are_ignored() {
    let warnings = |text| {
        let file = ConfigFile::parse(text).unwrap();
        file.warnings(&file.service()).join("\n")
    };
    let theirs = "scheduler = { max_batch_size = 1, max_batch_wait_ms = 10000 }";
    assert!(warnings(theirs).starts_with("scheduler.max_batch_size is no longer needed"));
    assert_eq!(effect(theirs), effect(""));
    assert_ne!(effect("scheduler.max_batch_size = 1"), effect(""));
    assert_eq!(warnings(EXAMPLE), "");
}

#[test]
fn sizes_have_their_values() {
    for (size, bytes) in [("1TiB", 1 << 40), ("200G", 200_000_000_000), ("1.5 GiB", 3 << 29)] {
        let file = ConfigFile::parse(&format!(
            "memory.total_budget = '{size}'\ngpus.vram_limit = '{size}'"
        ))
        .unwrap();
        assert_eq!([file.service().memory_budget, file.service().vram_limit], [Some(bytes); 2]);
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line_and_what_would_do() {
    for (text, hint) in [
        ("[memory]\ntotal_budgte = '1G'", "did you mean `total_budget`?"),
        ("\n[gpu]", "did you mean `gpus`?"),
        ("[memory]\ntotal_budget = '1 GiBs'", "64GiB"),
        ("[memory]\ntotal_budget = '0'", "auto"),
        ("[memory]\ntotal_budget = '200'", "200GiB"),
        ("[memory]\neviction_min_idle = '5 fortnights'", "unit"),
        ("[synthesis]\nroute = 'fast'", "compiled, assignment"),
        ("[srs]\npreload = ['porep-16g']", "porep-32g"),
        ("[gpus]\ndevices = [-1]", "nvidia-smi"),
        ("[daemon]\nallow = ['10.0.0.0/33']", "10.0.0.0/8"),
        ("[daemon]\nsocket_mode = '888'", "660"),
        ("[logging]\nlevel = 'inof'", "info"),
        ("\n[tls]\ncertificate = 'a'\nkey = 'b'", "client_ca"),
    ] {
        let message = ConfigFile::parse(text).unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains(hint), "{message}");
    }
}

#[test]
fn no_error_quotes_a_secret() {
    for text in [
        "[fleet]\npasword = 'w0rd'",
        "[fleet]\npassword = w0rd",
        "[fleet]\ntoken = 4711",
        "[fleet]\nurl = 'nats://me:w0rd@host",
    ] {
        let message = ConfigFile::parse(text).unwrap_err().to_string();
        assert!(message.starts_with("line 2, at `"), "{message}");
        assert!(!message.contains("w0rd") && !message.contains("4711"), "{message}");
    }
}
