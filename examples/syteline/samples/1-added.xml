<?xml version="1.0" encoding="UTF-8"?>
<SyncSalesOrder xmlns="http://schema.infor.com/InforOAGIS/2" releaseID="9.2">
  <ApplicationArea>
    <Sender><LogicalID>lid://infor.syteline.north</LogicalID></Sender>
    <CreationDateTime>2026-05-04T08:00:00Z</CreationDateTime>
    <BODID>infor-nid:demo:NORTH::C000912:?SalesOrder&amp;verb=Sync</BODID>
  </ApplicationArea>
  <DataArea>
    <Sync>
      <TenantID>demo</TenantID>
      <AccountingEntityID>NORTH</AccountingEntityID>
      <ActionCriteria><ActionExpression actionCode="Add"/></ActionCriteria>
    </Sync>
    <SalesOrder>
      <SalesOrderHeader>
        <DocumentID><ID variationID="1">C000912</ID></DocumentID>
        <TotalAmount currencyID="USD">845.25</TotalAmount>
        <CustomerParty><Name>Åkesson &amp; Daughters</Name></CustomerParty>
      </SalesOrderHeader>
      <SalesOrderLine>
        <LineNumber>1</LineNumber>
        <Item><ItemID><ID>00420</ID></ItemID></Item>
        <Quantity unitCode="EA">12</Quantity>
      </SalesOrderLine>
      <SalesOrderLine>
        <LineNumber>2</LineNumber>
        <Item><ItemID><ID>HOSE-8</ID></ItemID></Item>
        <Quantity unitCode="M">7.5</Quantity>
      </SalesOrderLine>
    </SalesOrder>
  </DataArea>
</SyncSalesOrder>
