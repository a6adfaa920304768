//! Settings that take one of a few words, spelled as in the database.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use vswitch_ovsdb::Atom;

macro_rules! keywords {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($variant),+
        }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        /// Accepts any letter case.
        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let mut all = [$(Self::$variant),+].into_iter();
                all.find(|it| it.as_str().eq_ignore_ascii_case(text))
                    .ok_or_else(|| format!("expected one of {}", Self::WORDS.join(", ")))
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse().map_err(|expected| format!("{expected}, found {text:?}"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl From<$name> for Atom {
            fn from(keyword: $name) -> Self {
                keyword.as_str().into()
            }
        }
    )+};
}

keywords! {
    /// Whether a bridge without a controller learns and floods, or only follows its flows.
    FailMode { Standalone = "standalone", Secure = "secure" }

    Protocol {
        OpenFlow10 = "OpenFlow10",
        OpenFlow11 = "OpenFlow11",
        OpenFlow12 = "OpenFlow12",
        OpenFlow13 = "OpenFlow13",
        OpenFlow14 = "OpenFlow14",
        OpenFlow15 = "OpenFlow15",
    }

    ControllerType { Primary = "primary", Service = "service" }

    /// What a full flow table does with one more flow.
    OverflowPolicy { Refuse = "refuse", Evict = "evict" }

    VlanMode {
        Trunk = "trunk",
        Access = "access",
        NativeTagged = "native-tagged",
        NativeUntagged = "native-untagged",
        Dot1qTunnel = "dot1q-tunnel",
    }

    /// When a frame of VLAN 0 leaves a port with its 802.1Q header.
    PriorityTags { Never = "never", IfNonzero = "if-nonzero", Always = "always" }

    BondMode { ActiveBackup = "active-backup", BalanceSlb = "balance-slb", BalanceTcp = "balance-tcp" }

    LacpMode { Active = "active", Passive = "passive", Off = "off" }

    LacpTime { Fast = "fast", Slow = "slow" }

    QosType { Htb = "linux-htb", Noop = "linux-noop", Policer = "egress-policer" }

    /// The interface types that the switch has.
    InterfaceType {
        Afxdp = "afxdp",
        VhostServer = "dpdkvhostuser",
        VhostClient = "dpdkvhostuserclient",
        Dummy = "dummy",
        Geneve = "geneve",
        Gre = "gre",
        Internal = "internal",
        Ip6gre = "ip6gre",
        Patch = "patch",
        System = "system",
        Tap = "tap",
        Vxlan = "vxlan",
    }
}
