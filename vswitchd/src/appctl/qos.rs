//! Commands about QoS.

use vswitch_config::{Discipline, Port, QosType, Queue};

use super::{Command, Context, Reply, command, say};

pub const COMMANDS: &[Command] = &[
    command("qos/show", "interface", 1..=1, show),
    command("qos/show-types", "interface", 1..=1, |context, arguments| {
        port_with(context, arguments[0])?;
        Ok(QosType::WORDS.iter().flat_map(|name| ["QoS type: ", name, "\n"]).collect())
    }),
];

fn port_with<'a>(context: &'a Context, interface: &str) -> Result<&'a Port, String> {
    let mut ports =
        context.reconciler.wanted().config.bridges.iter().flat_map(|bridge| &bridge.ports);
    let port = ports.find(|port| port.interfaces.iter().any(|it| it.name == interface));
    port.ok_or_else(|| "no such interface".to_owned())
}

fn show(context: &mut Context, arguments: &[&str]) -> Reply {
    let (name, mut out) = (arguments[0].escape_debug(), String::new());
    let qos = port_with(context, arguments[0])?.qos.as_ref();
    let Some(qos) = qos.filter(|qos| qos.discipline != Discipline::Untouched) else {
        return Ok(format!("QoS not configured on {name}\n"));
    };
    let (kind, settings) = match qos.discipline {
        Discipline::Policer(it) => {
            (QosType::Policer, vec![("cir", Some(it.per_second)), ("cbs", Some(it.burst))])
        }
        Discipline::Htb { max_rate } => (QosType::Htb, vec![("max-rate", max_rate)]),
        Discipline::Untouched => (QosType::Noop, Vec::new()),
    };
    say!(out, "QoS: {name} {kind}");
    list(&mut out, "", settings);

    let device = context.reconciler.devices().get(arguments[0]).and_then(Result::ok);
    for counts in device.map(|it| context.switch.queue_counts(it.link.index)).unwrap_or_default() {
        match counts.queue {
            0 => say!(out, "\nDefault:"),
            number => say!(out, "\nQueue {number}:"),
        }
        let Queue { min_rate, max_rate, burst, priority, .. } =
            qos.queues.get(&counts.queue).copied().unwrap_or_default();
        let settings = [
            ("burst", burst),
            ("min-rate", min_rate),
            ("max-rate", max_rate),
            ("priority", Some(priority.into())),
        ];
        let counters = [
            ("tx_packets", counts.sent.packets),
            ("tx_bytes", counts.sent.bytes),
            ("tx_errors", counts.dropped),
        ];
        list(
            &mut out,
            "  ",
            settings.into_iter().chain(counters.map(|(name, count)| (name, Some(count)))),
        );
    }
    Ok(out)
}

fn list(
    out: &mut String,
    indent: &str,
    values: impl IntoIterator<Item = (&'static str, Option<u64>)>,
) {
    for (name, value) in values {
        value.into_iter().for_each(|value| say!(out, "{indent}{name}: {value}"));
    }
}
