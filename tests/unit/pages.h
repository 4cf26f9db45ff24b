/*
 * A host with larger pages than this one. A program that is linked with pages.c gets their size
 * from sysconf, and its mmap, madvise and mincore insist on it. UNIT_PAGE_KIB sets it at the start.
 */
#pragma once

#include <stddef.h>

void unit_set_page_size(size_t bytes);
