/* SPDX-License-Identifier: Apache-2.0 */
/* Sends eth0 a few large TCP packets, each to be cut into segments of one byte. */
#include <err.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>

#define PACKETS 8
#define PAYLOAD 60000

static struct __attribute__((packed)) {
    struct virtio_net_hdr offload;
    struct ethhdr ethernet;
    struct iphdr ip;
    struct tcphdr tcp;
    char payload[PAYLOAD];
} packet = {
    .offload = { VIRTIO_NET_HDR_F_NEEDS_CSUM, VIRTIO_NET_HDR_GSO_TCPV4, .hdr_len = 54,
                 .gso_size = 1, .csum_start = 34, .csum_offset = 16 },
    /* Nobody has either address, so it goes no further than Sdom0's filter. */
    .ethernet = { { 2, 0, 0, 0, 0, 1 }, { 2, 0, 0, 0, 0, 2 }, __constant_htons(ETH_P_IP) },
    .ip = { .version = 4, .ihl = 5, .tot_len = __constant_htons(40 + PAYLOAD), .ttl = 1,
            .protocol = IPPROTO_TCP },
    .tcp = { .doff = 5, .ack = 1 },
};

int main(void)
{
    struct sockaddr_ll eth0 = { AF_PACKET, htons(ETH_P_IP), if_nametoindex("eth0"), 0, 0, 0, {} };
    int out = socket(AF_PACKET, SOCK_RAW, 0), yes = 1;
    uint32_t sum = 0x4500 + 40 + PAYLOAD + 0x100 + IPPROTO_TCP;

    packet.ip.check = htons(~(sum + (sum >> 16)));
    if ( setsockopt(out, SOL_PACKET, PACKET_VNET_HDR, &yes, sizeof(yes)) )
        err(1, "cannot open a packet socket");
    for ( int i = 0; i < PACKETS; i++ )
        if ( sendto(out, &packet, sizeof(packet), 0, (void *)&eth0, sizeof(eth0)) < 0 )
            err(1, "cannot send");

    return 0;
}
