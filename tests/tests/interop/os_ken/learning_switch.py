"""A learning switch for os-ken, in the OpenFlow version that $OPENFLOW names: 1.0 or 1.3."""

import os

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import MAIN_DISPATCHER, set_ev_cls
from os_ken.lib.packet.ethernet import ethernet
from os_ken.ofproto import ofproto_v1_0, ofproto_v1_3


class OpenFlow10:
    VERSION = ofproto_v1_0.OFP_VERSION

    @staticmethod
    def ask_for_misses(switch):
        """In this version they come unasked."""

    @staticmethod
    def in_port(packet_in):
        return packet_in.in_port

    @staticmethod
    def add_flow(switch, in_port, frame, actions):
        parser = switch.ofproto_parser
        match = parser.OFPMatch(in_port=in_port, dl_src=frame.src, dl_dst=frame.dst)
        switch.send_msg(parser.OFPFlowMod(switch, match, actions=actions))


class OpenFlow13:
    VERSION = ofproto_v1_3.OFP_VERSION

    @classmethod
    def ask_for_misses(cls, switch):
        send = switch.ofproto_parser.OFPActionOutput(ofproto_v1_3.OFPP_CONTROLLER)
        cls._add(switch, 0, [send])

    @staticmethod
    def in_port(packet_in):
        return packet_in.match["in_port"]

    @classmethod
    def add_flow(cls, switch, in_port, frame, actions):
        cls._add(switch, 1, actions, in_port=in_port, eth_src=frame.src, eth_dst=frame.dst)

    @staticmethod
    def _add(switch, priority, actions, **fields):
        parser = switch.ofproto_parser
        match = parser.OFPMatch(**fields)
        apply = parser.OFPInstructionActions(ofproto_v1_3.OFPIT_APPLY_ACTIONS, actions)
        switch.send_msg(
            parser.OFPFlowMod(switch, priority=priority, match=match, instructions=[apply])
        )


PROTOCOL = {"1.0": OpenFlow10, "1.3": OpenFlow13}[os.environ["OPENFLOW"]]


class LearningSwitch(OSKenApp):
    OFP_VERSIONS = (PROTOCOL.VERSION,)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ports = {}

    @set_ev_cls(ofp_event.EventOFPStateChange, MAIN_DISPATCHER)
    def connected(self, event):
        PROTOCOL.ask_for_misses(event.datapath)
        self.logger.info("connected in wire version %d", event.datapath.ofproto.OFP_VERSION)

    @set_ev_cls(ofp_event.EventOFPErrorMsg, MAIN_DISPATCHER)
    def refused(self, event):
        self.logger.error("refused: %s", event.msg)

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def missed(self, event):
        packet_in, switch = event.msg, event.msg.datapath
        parser = switch.ofproto_parser
        in_port = PROTOCOL.in_port(packet_in)
        frame, _, _ = ethernet.parser(packet_in.data)

        self.ports[switch.id, frame.src] = in_port
        out_port = self.ports.get((switch.id, frame.dst), switch.ofproto.OFPP_FLOOD)
        actions = [parser.OFPActionOutput(out_port)]
        if out_port != switch.ofproto.OFPP_FLOOD:
            PROTOCOL.add_flow(switch, in_port, frame, actions)
        switch.send_msg(
            parser.OFPPacketOut(switch, packet_in.buffer_id, in_port, actions, packet_in.data)
        )
