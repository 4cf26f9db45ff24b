/* The endpoints, each under the name of the file that defines it. */
#pragma once

#include "api/daemon/rest/request.h"

/* host.c */
extern const struct endpoint endpoint_info, endpoint_health, endpoint_specification;

/* vms.c */
extern const struct endpoint endpoint_create_vm, endpoint_list_vms, endpoint_get_vm,
    endpoint_change_vm, endpoint_delete_vm, endpoint_pause, endpoint_resume, endpoint_suspend,
    endpoint_reset, endpoint_fork, endpoint_console, endpoint_stats;

/* power.c and commit.c */
extern const struct endpoint endpoint_stop, endpoint_start, endpoint_reboot, endpoint_commit;

/* volumes.c and storage.c */
extern const struct endpoint endpoint_list_volumes, endpoint_put_volume, endpoint_get_volume,
    endpoint_delete_volume, endpoint_narrow_to_volume, endpoint_storage, endpoint_prune;

/* exec.c */
extern const struct endpoint endpoint_exec, endpoint_start_process, endpoint_open_shell;

/* processes.c */
extern const struct endpoint endpoint_list_processes, endpoint_get_process, endpoint_delete_process,
    endpoint_process_output, endpoint_process_stdin, endpoint_stream_stdin, endpoint_signal_process,
    endpoint_resize_process;

/* tunnels.c */
extern const struct endpoint endpoint_attach, endpoint_connect_port;

/* files.c */
extern const struct endpoint endpoint_write_file, endpoint_read_file, endpoint_delete_file,
    endpoint_write_in_place, endpoint_make_directory, endpoint_rename_file, endpoint_make_link,
    endpoint_write_archive, endpoint_read_archive;
extern const struct endpoint endpoint_write_volume_file, endpoint_read_volume_file,
    endpoint_delete_volume_file, endpoint_make_volume_directory;

/* entries.c and watches.c */
extern const struct endpoint endpoint_stat, endpoint_change_entry, endpoint_list_directory,
    endpoint_watch, endpoint_take_changes, endpoint_unwatch;
extern const struct endpoint endpoint_stat_in_volume, endpoint_change_volume_entry,
    endpoint_list_volume_directory;

/* images.c */
extern const struct endpoint endpoint_put_image, endpoint_post_image, endpoint_list_images,
    endpoint_get_image, endpoint_delete_image, endpoint_build, endpoint_load_image;

/* snapshots.c */
extern const struct endpoint endpoint_take_snapshot, endpoint_list_snapshots, endpoint_get_snapshot,
    endpoint_delete_snapshot, endpoint_verify_snapshot, endpoint_export_snapshot,
    endpoint_import_snapshot, endpoint_publish_snapshot;

/* network.c */
extern const struct endpoint endpoint_get_network, endpoint_put_network, endpoint_network_log;

/* secrets.c */
extern const struct endpoint endpoint_list_secrets, endpoint_put_secret, endpoint_get_secret,
    endpoint_change_secret, endpoint_delete_secret;

/* tokens.c */
extern const struct endpoint endpoint_create_token, endpoint_list_tokens, endpoint_get_token,
    endpoint_own_token, endpoint_renew_token, endpoint_revoke_token, endpoint_narrow_token;

/* port_shares.c and signatures.c */
extern const struct endpoint endpoint_share_ports, endpoint_list_shares, endpoint_revoke_share,
    endpoint_become_front, endpoint_redeem_signature;

/* ssh_keys.c */
extern const struct endpoint endpoint_put_ssh_key, endpoint_list_ssh_keys, endpoint_delete_ssh_key,
    endpoint_ssh_login;

/* hosts.c and peer.c */
extern const struct endpoint endpoint_list_hosts, endpoint_forget_host, endpoint_list_reported_vms,
    endpoint_move_vm, endpoint_drain, endpoint_end_drain, endpoint_collect, endpoint_peer;

/* approvals.c */
extern const struct endpoint endpoint_list_approvals, endpoint_get_approval,
    endpoint_answer_approval;

/* audit.c, events.c, inventory.c, metrics.c and usage.c */
extern const struct endpoint endpoint_audit, endpoint_events, endpoint_inventory, endpoint_metrics,
    endpoint_usage;
